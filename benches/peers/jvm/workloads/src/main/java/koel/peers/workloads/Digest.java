// A short summary of final keyed state, the same as the Rust programs'.

package koel.peers.workloads;

/** Sums a hash of each key with its final value. */
public final class Digest {
  private long keys;
  private long total;
  private long checksum;

  void addWord(String word, long count) {
    long hash = 0xcbf29ce484222325L;
    for (int i = 0; i < word.length(); i++) {
      hash = (hash ^ word.charAt(i)) * 0x100000001b3L;
    }
    addCount(hash, count);
  }

  void addTotals(long customer, long count, long amount, long trace) {
    addCount(SplitMix.mix(SplitMix.mix(customer) ^ amount) ^ trace, count);
  }

  /** Adds a numeric key and its final count. */
  public void addCount(long key, long count) {
    keys++;
    total += count;
    checksum += SplitMix.mix(SplitMix.mix(key) ^ count);
  }

  @Override
  public String toString() {
    return "digest " + keys + " " + total + " " + Long.toUnsignedString(checksum);
  }
}
