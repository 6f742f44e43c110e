// The `latency` work.

package koel.peers.workloads;

import it.unimi.dsi.fastutil.longs.Long2LongOpenHashMap;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;

/** Sends tuples on the same open-loop schedule as the Rust programs, and times their arrival. */
public record Ticks(long rate, long seconds, long warmUpSeconds) implements Job<Ticks.Tick> {
  private static final int KEYS = 1000;
  private static final long NANOS = 1_000_000_000L;

  /** One tuple, due to be sent this many nanoseconds after the run's start. */
  public record Tick(long key, long due) {}

  @Override
  public Share<Tick> open(int index, int sources) {
    return new Share<>() {
      private final long start = Run.start();
      private long next = index;

      @Override
      public Tick poll() {
        long due = next * NANOS / rate;
        if (isDone() || due > System.nanoTime() - start) {
          return null;
        }
        Tick tick = new Tick(SplitMix.below(KEYS, SplitMix.mix(next)), due);
        next += sources;
        return tick;
      }

      @Override
      public boolean isDone() {
        return next >= rate * (warmUpSeconds + seconds);
      }
    };
  }

  @Override
  public Object key(Tick tick) {
    return tick.key;
  }

  @Override
  public State<Tick> newState() {
    return new State<>() {
      private final long start = Run.start();
      private final Long2LongOpenHashMap counts = new Long2LongOpenHashMap();
      private final Histogram latencies = new Histogram();

      @Override
      public void update(Tick tick) {
        counts.addTo(tick.key, 1);
        // No branch: one first taken as the warm-up ends would throw the compiled code away.
        long timed = (warmUpSeconds * NANOS - 1 - tick.due) >>> 63;
        latencies.record(Math.max(System.nanoTime() - start - tick.due, 0), timed);
      }

      @Override
      public void finish() {
        Digest digest = new Digest();
        counts.forEach(digest::addCount);
        Run.finish(digest.toString(), latencies.toString());
      }
    };
  }

  @Override
  public void write(Tick tick, DataOutput out) throws IOException {
    out.writeLong(tick.key);
    out.writeLong(tick.due);
  }

  @Override
  public Tick read(DataInput in) throws IOException {
    return new Tick(in.readLong(), in.readLong());
  }
}
