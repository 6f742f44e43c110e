// A text's lines as tracked messages.

package koel.peers.storm;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import koel.peers.workloads.Job;
import koel.peers.workloads.Words;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;

/** Emits each line with a message id, and {@link EndMarks} only once every line is acked. */
final class LineSpout extends BaseRichSpout {
  private static final long serialVersionUID = 1L;

  /** How many lines are emitted before the executor's loop runs again. */
  private static final int BURST = 256;

  private final Words words;
  private transient TopologyContext context;
  private transient SpoutOutputCollector collector;
  private transient EndMarks endMarks;
  private transient Job.Share<String> share;
  private transient boolean ended;
  private transient long emitted;
  private transient long acked;

  LineSpout(Words words) {
    this.words = words;
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("line"));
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
        share = words.openLines(context.getThisTaskIndex(), spouts);
      }
      if (!ended) {
        emitBurst();
      } else if (acked == emitted) {
        endMarks.send();
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  @Override
  public void ack(Object id) {
    acked++;
  }

  /** A replay would count words twice, so the run cannot give a right result any more. */
  @Override
  public void fail(Object id) {
    System.err.println("line " + id + " of a share failed or timed out");
    Runtime.getRuntime().halt(1);
  }

  private void emitBurst() throws IOException {
    for (int i = 0; i < BURST; i++) {
      String line = share.poll();
      if (line == null) {
        ended = share.isDone();
        return;
      }
      collector.emit(List.of(line), ++emitted);
    }
  }
}
