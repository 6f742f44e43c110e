// Nexmark's queries 4 and 6, which average the prices of sales.

package koel.peers.flink;

import it.unimi.dsi.fastutil.longs.Long2ObjectOpenHashMap;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import koel.peers.flink.Sales.Sale;
import koel.peers.workloads.nexmark.Row;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Means by category and by seller. */
final class SalePrices {
  private SalePrices() {}

  /** Query 4. Sales are few enough for Flink's keyed windows. */
  static DataStream<Row> byCategory(DataStream<Sale> sales) {
    return sales
        .keyBy(Sale::category, Types.LONG)
        .window(
            SlidingEventTimeWindows.of(
                Duration.ofMillis(Nexmark.WINDOW), Duration.ofMillis(Nexmark.SLIDE)))
        .aggregate(
            new Mean(),
            SalePrices::categoryPrice,
            PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO,
            TupleType.chained());
  }

  /** Query 6. */
  static DataStream<Row> bySeller(DataStream<Sale> sales) {
    return sales
        .partitionCustom(FlinkRows::route, (Sale sale) -> Long.hashCode(sale.seller()))
        .transform("sellers", TupleType.chained(), new Sellers());
  }

  private static void categoryPrice(
      Long category, TimeWindow window, Iterable<Long> mean, Collector<Row> out) {
    out.collect(new Row.CategoryPrice(window.getEnd(), category, mean.iterator().next()));
  }

  /** Keeps a sum and a count. */
  private record Mean() implements AggregateFunction<Sale, long[], Long> {
    @Override
    public long[] createAccumulator() {
      return new long[2];
    }

    @Override
    public long[] add(Sale sale, long[] totals) {
      totals[0] += sale.price();
      totals[1]++;
      return totals;
    }

    @Override
    public long[] merge(long[] one, long[] other) {
      return new long[] {one[0] + other[0], one[1] + other[1]};
    }

    @Override
    public Long getResult(long[] totals) {
      return totals[0] / totals[1];
    }
  }

  private static final class RecentPrices {
    private final long[] prices = new long[10];
    private long sum;
    private int sales;

    /** Adds the next sale's price, and returns the mean of the last ten. */
    long add(long price) {
      int oldest = sales++ % prices.length;
      sum += price - prices[oldest];
      prices[oldest] = price;
      return sum / Math.min(sales, prices.length);
    }
  }

  /** Puts each step's sales in order before it averages them. */
  private static final class Sellers extends SliceOperator<Sale, List<Sale>, Row> {
    private static final long serialVersionUID = 1L;
    private static final Comparator<Sale> ORDER =
        (a, b) ->
            a.time() == b.time()
                ? Long.compare(a.auction(), b.auction())
                : Long.compare(a.time(), b.time());

    private final Long2ObjectOpenHashMap<RecentPrices> sellers = new Long2ObjectOpenHashMap<>();

    Sellers() {
      super(Nexmark.STEP);
    }

    @Override
    List<Sale> empty() {
      return new ArrayList<>();
    }

    @Override
    void take(Sale sale, long time) {
      slice(time).add(sale);
    }

    @Override
    void complete(List<Sale> sales, long last) {
      sales.sort(ORDER);
      for (Sale sale : sales) {
        RecentPrices recent = sellers.computeIfAbsent(sale.seller(), id -> new RecentPrices());
        emit(new Row.SellerPrice(sale.seller(), sale.auction(), recent.add(sale.price())), last);
      }
    }
  }
}
