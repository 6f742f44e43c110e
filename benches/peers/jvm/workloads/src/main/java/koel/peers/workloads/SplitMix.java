// The one source of pseudo-random bits, the same as the Rust programs'.

package koel.peers.workloads;

/** The SplitMix64 generator as a pure function. */
public final class SplitMix {
  private SplitMix() {}

  /** The output of the generator whose state is {@code state}. */
  public static long mix(long state) {
    long bits = state + 0x9e3779b97f4a7c15L;
    bits = (bits ^ (bits >>> 30)) * 0xbf58476d1ce4e5b9L;
    bits = (bits ^ (bits >>> 27)) * 0x94d049bb133111ebL;
    return bits ^ (bits >>> 31);
  }

  /** Maps the high half of {@code bits} evenly onto the numbers below {@code bound}. */
  static long below(int bound, long bits) {
    return ((bits >>> 32) * bound) >>> 32;
  }
}
