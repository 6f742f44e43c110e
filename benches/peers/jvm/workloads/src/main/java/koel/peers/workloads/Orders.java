// The `orders` work.

package koel.peers.workloads;

import it.unimi.dsi.fastutil.longs.Long2ObjectOpenHashMap;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.List;
import java.util.stream.Stream;

/** Keeps totals for each customer of the same orders that the Rust programs make. */
public record Orders(long tuples, int keys, boolean skewed) implements Job<Orders.Order> {
  private static final long FIRST_TIME = 1_700_000_000_000L;
  private static final List<String> NOUNS =
      List.of(
          "lamp", "chair", "kettle", "blanket", "umbrella", "telescope", "typewriter",
          "wheelbarrow");
  private static final String[] PRODUCTS =
      Stream.of("", "red ", "blue ", "green ", "wooden ", "folding ", "polished ", "ornamental ")
          .flatMap(prefix -> NOUNS.stream().map(prefix::concat))
          .toArray(String[]::new);

  /** One tuple. Its key is the customer. */
  public record Order(long customer, long id, long time, int amount, String product) {}

  @Override
  public Share<Order> open(int index, int sources) {
    Run.start();
    return new Share<>() {
      private final long end = tuples * (index + 1) / sources;
      private long next = tuples * index / sources;

      @Override
      public Order poll() {
        return isDone() ? null : order(next++);
      }

      @Override
      public boolean isDone() {
        return next >= end;
      }
    };
  }

  @Override
  public Object key(Order order) {
    return order.customer;
  }

  @Override
  public State<Order> newState() {
    return new CustomerTotals(new Long2ObjectOpenHashMap<>());
  }

  @Override
  public void write(Order order, DataOutput out) throws IOException {
    out.writeLong(order.customer);
    out.writeLong(order.id);
    out.writeLong(order.time);
    out.writeInt(order.amount);
    ByteStrings.write(order.product, out);
  }

  @Override
  public Order read(DataInput in) throws IOException {
    return new Order(
        in.readLong(), in.readLong(), in.readLong(), in.readInt(), ByteStrings.read(in));
  }

  private Order order(long id) {
    long bits = SplitMix.mix(id);
    int log2 = 31 - Integer.numberOfLeadingZeros(keys);
    long shift = skewed ? ((bits >>> 16 & 0xffff) * log2) >>> 16 : 0;
    long customer = SplitMix.below(keys, bits) >>> shift;
    int amount = (int) (bits >>> 6 & 1023) + 1;
    return new Order(customer, id, FIRST_TIME + (id >>> 4), amount, PRODUCTS[(int) (bits & 63)]);
  }

  private static final class Totals {
    long count;
    long amount;
    long trace;

    void add(Order order) {
      int length = order.product.length();
      long product = (long) length << 8 | order.product.charAt(length - 1);
      count++;
      amount += order.amount;
      trace += (order.id ^ order.time) + (order.customer ^ product);
    }
  }

  private record CustomerTotals(Long2ObjectOpenHashMap<Totals> totals) implements State<Order> {
    @Override
    public void update(Order order) {
      Totals found = totals.get(order.customer);
      if (found == null) {
        found = new Totals();
        totals.put(order.customer, found);
      }
      found.add(order);
    }

    @Override
    public void finish() {
      Digest digest = new Digest();
      totals.forEach((key, sums) -> digest.addTotals(key, sums.count, sums.amount, sums.trace));
      Run.finish(digest.toString());
    }
  }
}
