// A job's shares as a Storm spout.

package koel.peers.storm;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import koel.peers.workloads.Job;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;

/** Emits each tuple beside its key, then {@link EndMarks}. */
final class ShareSpout<T> extends BaseRichSpout {
  static final String KEY = "key";

  private static final long serialVersionUID = 1L;

  /** How many tuples are emitted before the executor's loop runs again. */
  private static final int BURST = 256;

  private final Job<T> job;
  private transient TopologyContext context;
  private transient SpoutOutputCollector collector;
  private transient Job.Share<T> share;
  private transient boolean ended;
  private transient EndMarks endMarks;

  ShareSpout(Job<T> job) {
    this.job = job;
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields(KEY, "tuple"));
    declarer.declareStream(EndMarks.STREAM, new Fields());
  }

  @Override
  public void open(
      Map<String, Object> config, TopologyContext context, SpoutOutputCollector collector) {
    this.context = context;
    this.collector = collector;
    endMarks = new EndMarks(collector);
  }

  @Override
  public void nextTuple() {
    try {
      if (share == null) {
        // Opening starts the stopwatch, so it waits until the topology is active.
        int spouts = context.getComponentTasks(context.getThisComponentId()).size();
        share = job.open(context.getThisTaskIndex(), spouts);
      }
      if (!ended) {
        emitBurst();
      } else {
        endMarks.send();
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  private void emitBurst() throws IOException {
    for (int i = 0; i < BURST; i++) {
      T tuple = share.poll();
      if (tuple == null) {
        if (share.isDone()) {
          ended = true;
          endMarks.send();
        }
        return;
      }
      collector.emit(List.of(job.key(tuple), tuple));
    }
  }
}
