// The tokeniser as a Storm bolt.

package koel.peers.storm;

import java.util.List;
import java.util.Map;
import koel.peers.workloads.Words;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;

/** Emits each word anchored to its line, then acks the line. */
final class SplitBolt extends BaseRichBolt {
  static final String WORD = "word";

  private static final long serialVersionUID = 1L;

  private transient OutputCollector out;

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields(WORD));
  }

  @Override
  public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector out) {
    this.out = out;
  }

  @Override
  public void execute(Tuple line) {
    List<Tuple> anchors = List.of(line);
    Words.split(line.getString(0), word -> out.emit(anchors, List.of(word)));
    out.ack(line);
  }
}
