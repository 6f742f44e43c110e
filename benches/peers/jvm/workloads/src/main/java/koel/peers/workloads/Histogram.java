// A histogram of latencies with the same buckets as the Rust programs'.

package koel.peers.workloads;

/** Counts of latencies, each kept to within 1%. */
final class Histogram {
  private static final int PRECISION = 7;

  private final long[] counts = new long[(64 - PRECISION) << PRECISION];

  /** Adds {@code samples} latencies of {@code nanos}, which must not be negative. */
  void record(long nanos, long samples) {
    int shift = 63 - Long.numberOfLeadingZeros(nanos | 1 << PRECISION) - PRECISION;
    counts[(shift << PRECISION) + (int) (nanos >>> shift)] += samples;
  }

  @Override
  public String toString() {
    StringBuilder line = new StringBuilder("latency");
    for (int bucket = 0; bucket < counts.length; bucket++) {
      if (counts[bucket] > 0) {
        int shift = Math.max((bucket >> PRECISION) - 1, 0);
        long leading = bucket - (shift << PRECISION);
        long upperEdge = leading << shift | ((1L << shift) - 1);
        line.append(' ').append(upperEdge).append(':').append(counts[bucket]);
      }
    }
    return line.toString();
  }
}
