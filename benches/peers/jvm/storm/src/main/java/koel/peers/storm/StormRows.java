// The benchmark rows as Storm topologies on a LocalCluster.

package koel.peers.storm;

import java.io.File;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.util.List;
import koel.peers.workloads.Run;
import koel.peers.workloads.Task;
import koel.peers.workloads.Ticks;
import koel.peers.workloads.Words;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.policy.WaitStrategyPark;
import org.apache.storm.shade.org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;

/** The program that the harness runs for Storm. */
public final class StormRows {
  private static final String LOOPBACK = "127.0.0.1";

  private StormRows() {}

  /** Runs the task that the arguments name. Scratch files stay under {@code java.io.tmpdir}. */
  public static void main(String[] args) {
    Task task = Task.fromArguments(args);
    int status = 0;
    try {
      StormTopology topology = task.tracked() ? trackedTopology(task) : topology(task);
      startCluster().submitTopology("row", configure(task), topology);
      Run.print(task.threads());
    } catch (Exception failure) {
      failure.printStackTrace();
      status = 1;
    }
    // An orderly shutdown would add seconds to every run.
    Runtime.getRuntime().halt(status);
  }

  private static LocalCluster startCluster() throws Exception {
    // The ZooKeeper that LocalCluster would start listens on every interface.
    File data = Files.createTempDirectory("zookeeper").toFile();
    ServerCnxnFactory zookeeper =
        ServerCnxnFactory.createFactory(new InetSocketAddress(LOOPBACK, 0), 0);
    zookeeper.startup(new ZooKeeperServer(data, data, 2000));
    return new LocalCluster.Builder()
        .withSupervisors(1)
        .withDaemonConf(Config.STORM_ZOOKEEPER_SERVERS, List.of(LOOPBACK))
        .withDaemonConf(Config.STORM_ZOOKEEPER_PORT, zookeeper.getLocalPort())
        .withDaemonConf(Config.STORM_LOCAL_HOSTNAME, "localhost")
        .build();
  }

  private static Config configure(Task task) {
    Config config = new Config();
    // Within one worker, Storm passes tuples by reference.
    config.setNumWorkers(1);
    config.setNumAckers(0);
    config.setNumEventLoggers(0);
    config.setStatsSampleRate(0.0001);
    config.put(Config.TOPOLOGY_DISABLE_LOADAWARE_MESSAGING, true);
    if (task.tracked()) {
      // A LocalCluster turns these off, and would wait for a lost line for ever.
      config.put(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS, true);
      // On two cores, a second acker, more pending lines and larger batches were all no faster.
      config.setNumAckers(1);
      config.setMaxSpoutPending(1000);
      config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, 1);
      config.put(Config.TOPOLOGY_EXECUTOR_RECEIVE_BUFFER_SIZE, 131_072);
      // There are more executors than cores, so an idle one should sleep at once.
      config.put(Config.TOPOLOGY_SPOUT_WAIT_STRATEGY, WaitStrategyPark.class.getName());
      config.put(Config.TOPOLOGY_BOLT_WAIT_STRATEGY, WaitStrategyPark.class.getName());
      config.put(Config.TOPOLOGY_BACKPRESSURE_WAIT_STRATEGY, WaitStrategyPark.class.getName());
      config.put(Config.TOPOLOGY_SPOUT_WAIT_PARK_MICROSEC, 1000);
      config.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 1000);
      config.put(Config.TOPOLOGY_BACKPRESSURE_WAIT_PARK_MICROSEC, 1000);
    } else if (task.job() instanceof Ticks) {
      // The shortest sleep gave a lower p99 than yielding did.
      config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, 1);
      config.put(Config.TOPOLOGY_SPOUT_WAIT_STRATEGY, WaitStrategyPark.class.getName());
      config.put(Config.TOPOLOGY_BOLT_WAIT_STRATEGY, WaitStrategyPark.class.getName());
      config.put(Config.TOPOLOGY_SPOUT_WAIT_PARK_MICROSEC, 1);
      config.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 1);
    } else {
      config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, 4000);
      config.put(Config.TOPOLOGY_EXECUTOR_RECEIVE_BUFFER_SIZE, 131_072);
      config.put(Config.TOPOLOGY_BATCH_FLUSH_INTERVAL_MILLIS, 100);
    }
    return config;
  }

  private static StormTopology topology(Task task) {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("share", new ShareSpout<>(task.job()), task.threads());
    builder
        .setBolt("state", new StateBolt<>(task.job(), task.threads(), false), task.threads())
        .fieldsGrouping("share", new Fields(ShareSpout.KEY))
        .allGrouping("share", EndMarks.STREAM);
    return builder.createTopology();
  }

  /** An acked line has been counted, so the end marks need not follow the words through split. */
  private static StormTopology trackedTopology(Task task) {
    Words words = (Words) task.job();
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("lines", new LineSpout(words), task.threads());
    builder.setBolt("split", new SplitBolt(), task.threads()).localOrShuffleGrouping("lines");
    builder
        .setBolt("state", new StateBolt<>(words, task.threads(), true), task.threads())
        .fieldsGrouping("split", new Fields(SplitBolt.WORD))
        .allGrouping("lines", EndMarks.STREAM);
    return builder.createTopology();
  }
}
