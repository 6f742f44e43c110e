// A job's state as a Flink operator.

package koel.peers.flink;

import koel.peers.workloads.Job;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Keeps the state in the operator's own map, as the other peers do. That spares Flink the cost of
 * its state backend.
 */
final class StateOperator<T> extends AbstractStreamOperator<Void>
    implements OneInputStreamOperator<T, Void> {
  private static final long serialVersionUID = 1L;

  private final Job<T> job;
  private transient Job.State<T> state;

  StateOperator(Job<T> job) {
    this.job = job;
  }

  @Override
  public void open() {
    state = job.newState();
  }

  @Override
  public void processElement(StreamRecord<T> element) {
    state.update(element.getValue());
  }

  @Override
  public void finish() {
    state.finish();
  }
}
