// The benchmark rows as Flink jobs on a local MiniCluster.

package koel.peers.flink;

import java.time.Duration;
import koel.peers.workloads.Job;
import koel.peers.workloads.Run;
import koel.peers.workloads.Task;
import koel.peers.workloads.Ticks;
import koel.peers.workloads.Work;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** The program that the harness runs for Flink. */
public final class FlinkRows {
  private static final String LOOPBACK = "127.0.0.1";

  private FlinkRows() {}

  /** Runs the task that the arguments name. */
  public static void main(String[] args) throws Exception {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
    Task task = Task.fromArguments(args);
    if (task.tracked()) {
      System.err.println("Flink has no tuple tracking");
      System.exit(2);
    }
    StreamExecutionEnvironment env =
        StreamExecutionEnvironment.createLocalEnvironment(task.threads(), configure(task.work()));
    env.getConfig().enableObjectReuse();
    int sinks = task.threads();
    if (task.work() instanceof Work.Nexmark nexmark) {
      sinks = Nexmark.add(env, nexmark.query(), nexmark.events());
    } else {
      // For `wordcount` too: the table planner's two-phase aggregation was no faster.
      keyed(env, task.job());
    }
    JobClient client = env.executeAsync();
    client.getJobExecutionResult().whenComplete(FlinkRows::exitOnFailure);
    Run.print(sinks);
    client.getJobExecutionResult().get();
    System.exit(0);
  }

  private static Configuration configure(Work work) {
    Configuration config = new Configuration();
    config.set(JobManagerOptions.BIND_HOST, LOOPBACK);
    config.set(TaskManagerOptions.BIND_HOST, LOOPBACK);
    config.set(RestOptions.BIND_ADDRESS, LOOPBACK);
    config.set(RestOptions.ADDRESS, LOOPBACK);
    if (work instanceof Ticks) {
      config.set(ExecutionOptions.BUFFER_TIMEOUT, Duration.ZERO);
    } else {
      config.set(TaskManagerOptions.MEMORY_SEGMENT_SIZE, MemorySize.parse("128k"));
    }
    return config;
  }

  /** Sends every tuple over a hash exchange to the job's state. */
  private static <T> void keyed(StreamExecutionEnvironment env, Job<T> job) {
    ShareSource<T> source = new ShareSource<>(job::open);
    env.fromSource(source, WatermarkStrategy.noWatermarks(), "share", new TupleType<>(job))
        .partitionCustom(FlinkRows::route, (T tuple) -> job.key(tuple).hashCode())
        .transform("state", Types.VOID, new StateOperator<>(job));
  }

  /** The instance that a hash goes to. */
  static int route(Integer hash, int instances) {
    return (int) ((Integer.toUnsignedLong(hash * 0x9e3779b9) * instances) >>> 32);
  }

  private static void exitOnFailure(Object result, Throwable failure) {
    if (failure != null) {
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
