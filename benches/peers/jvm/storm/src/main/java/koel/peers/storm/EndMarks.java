// How a spout tells the bolts that its share has ended.

package koel.peers.storm;

import java.util.List;
import org.apache.storm.spout.SpoutOutputCollector;

/** Sends empty, untracked tuples on the {@link #STREAM} stream. */
final class EndMarks {
  static final String STREAM = "end";

  private static final long INTERVAL_NANOS = 10_000_000;

  private final SpoutOutputCollector collector;
  private long due = System.nanoTime();

  EndMarks(SpoutOutputCollector collector) {
    this.collector = collector;
  }

  /** Call it repeatedly: a tuple held up by back-pressure can stay in its batch until the next. */
  void send() {
    if (System.nanoTime() - due >= 0) {
      collector.emit(STREAM, List.of());
      collector.flush();
      due = System.nanoTime() + INTERVAL_NANOS;
    }
  }
}
