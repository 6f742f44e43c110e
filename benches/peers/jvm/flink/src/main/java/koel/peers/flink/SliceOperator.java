// The base of operators that hold tuples until a watermark closes their slice of event time.

package koel.peers.flink;

import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Keeps an {@code S} for each slice, over all of an instance's keys. That spares a tuple the state
 * backend and the timer that Flink's keyed windows would cost it, and needs no exchange before it.
 */
abstract class SliceOperator<I, S, O> extends AbstractStreamOperator<O>
    implements OneInputStreamOperator<I, O> {
  private static final long serialVersionUID = 1L;

  private final long width;
  private transient Slices<S> slices;
  private transient StreamRecord<O> reused;

  SliceOperator(long width) {
    this.width = width;
  }

  /** The state of a slice that has had no tuple. */
  abstract S empty();

  /** Takes a tuple in. */
  abstract void take(I tuple, long time);

  /** Emits the results of a complete slice, whose last millisecond is {@code last}. */
  abstract void complete(S slice, long last);

  final S slice(long time) {
    return slices.at(time);
  }

  final void emit(O result, long time) {
    output.collect(reused.replace(result, time));
  }

  @Override
  public final void open() {
    slices = new Slices<>(width, this::empty);
    reused = new StreamRecord<>(null);
  }

  @Override
  public final void processElement(StreamRecord<I> element) {
    take(element.getValue(), element.getTimestamp());
  }

  @Override
  public final void processWatermark(Watermark mark) throws Exception {
    slices.close(mark.getTimestamp(), this::complete);
    super.processWatermark(mark);
  }
}
