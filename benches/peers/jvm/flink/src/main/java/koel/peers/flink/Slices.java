// State that is kept by slice of event time.

package koel.peers.flink;

import java.util.TreeMap;
import java.util.function.ObjLongConsumer;
import java.util.function.Supplier;

/** A value for each slice that is not yet closed. Slices start at the multiples of their width. */
final class Slices<T> {
  private final long width;
  private final Supplier<T> empty;
  private final TreeMap<Long, T> byEnd = new TreeMap<>();

  /** The slice last asked for, which nearly every tuple asks for again. */
  private T recent;

  private long recentEnd;

  Slices(long width, Supplier<T> empty) {
    this.width = width;
    this.empty = empty;
  }

  /** The value of the slice that holds {@code time}. */
  T at(long time) {
    if (time >= recentEnd || time < recentEnd - width) {
      recentEnd = (time / width + 1) * width;
      recent = byEnd.computeIfAbsent(recentEnd, end -> empty.get());
    }
    return recent;
  }

  /** Removes the slices that the watermark has passed, giving each with its last millisecond. */
  void close(long watermark, ObjLongConsumer<T> closed) {
    while (!byEnd.isEmpty() && byEnd.firstKey() - 1 <= watermark) {
      var first = byEnd.pollFirstEntry();
      closed.accept(first.getValue(), first.getKey() - 1);
    }
  }
}
