// A job's state as a Storm bolt.

package koel.peers.storm;

import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import koel.peers.workloads.Job;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Tuple;

/**
 * Updates the state with each tuple's last field, and finishes it once every spout has sent its end
 * mark.
 */
final class StateBolt<T> extends BaseRichBolt {
  private static final long serialVersionUID = 1L;

  private final Job<T> job;
  private final int spouts;
  private final boolean acks;
  private transient OutputCollector out;
  private transient Set<Integer> ended;
  private transient Job.State<T> state;

  StateBolt(Job<T> job, int spouts, boolean acks) {
    this.job = job;
    this.spouts = spouts;
    this.acks = acks;
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {}

  @Override
  public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector out) {
    this.out = out;
    ended = new HashSet<>();
    state = job.newState();
  }

  @Override
  @SuppressWarnings("unchecked") // Storm's fields are untyped; the spout runs the same job.
  public void execute(Tuple tuple) {
    if (tuple.size() > 0) {
      state.update((T) tuple.getValue(tuple.size() - 1));
      if (acks) {
        out.ack(tuple);
      }
    } else if (ended.add(tuple.getSourceTask()) && ended.size() == spouts) {
      state.finish();
    }
  }
}
