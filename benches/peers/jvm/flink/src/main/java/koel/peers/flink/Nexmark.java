// The Nexmark queries as Flink jobs.

package koel.peers.flink;

import koel.peers.workloads.nexmark.Event;
import koel.peers.workloads.nexmark.Event.Bid;
import koel.peers.workloads.nexmark.Events;
import koel.peers.workloads.nexmark.Row;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** The source, the sink and the queries that keep no state. */
final class Nexmark {
  /** The length of every window, in milliseconds. */
  static final long WINDOW = 10_000;

  /** The time between the starts of sliding windows. */
  static final long SLIDE = 5_000;

  /** Every watermark is just before a multiple of this, which divides every window. */
  static final long STEP = 1000;

  private Nexmark() {}

  /** Adds a query over the first {@code count} events, and returns how many sinks it has. */
  static int add(StreamExecutionEnvironment env, int query, long count) {
    // Flink puts each event in a record on the heap, so the compiler must make all of it.
    DataStream<Event> events =
        env.fromSource(
            new ShareSource<>((index, sources) -> new Events(count, index, sources)),
            WatermarkStrategy.<Event>forGenerator(context -> new Steps())
                .withTimestampAssigner((event, none) -> event.dateTime()),
            "events",
            TupleType.chained());
    return switch (query) {
      case 0 -> sink(events, Event::fingerprint);
      case 1 -> sink(events.flatMap(Nexmark::convert, TupleType.chained()), Bid::fingerprint);
      case 2 -> sink(events.flatMap(Nexmark::select, TupleType.chained()));
      case 3 -> sink(SellerJoins.localItems(events));
      case 4 -> sink(SalePrices.byCategory(Sales.of(events)));
      case 5 -> sink(BidWindows.hotItems(events));
      case 6 -> sink(SalePrices.bySeller(Sales.of(events)));
      case 7 -> sink(BidWindows.highestBids(events));
      case 8 -> sink(SellerJoins.newSellers(events));
      default -> throw new IllegalArgumentException("there is no query " + query);
    };
  }

  private static void convert(Event event, Collector<Bid> out) {
    if (event instanceof Bid bid) {
      out.collect(bid.inEuros());
    }
  }

  private static void select(Event event, Collector<Row> out) {
    if (event instanceof Bid bid && bid.isSelected()) {
      out.collect(new Row.SelectedBid(bid.auction(), bid.price()));
    }
  }

  private static int sink(DataStream<Row> rows) {
    return sink(rows, Row::fingerprint);
  }

  /** Chains a sink to each instance of the last operator. */
  private static <R> int sink(DataStream<R> rows, DigestOperator.Fingerprint<R> fingerprint) {
    SingleOutputStreamOperator<Void> sink =
        rows.transform("digest", Types.VOID, new DigestOperator<>(fingerprint));
    return sink.setParallelism(rows.getParallelism()).getParallelism();
  }

  /** Marks each step of event time. Flink's periodic watermarks would be minutes of it apart. */
  private static final class Steps implements WatermarkGenerator<Event> {
    private long next;

    @Override
    public void onEvent(Event event, long time, WatermarkOutput output) {
      long complete = time - Events.MAX_DISORDER;
      if (complete >= next) {
        next = (complete / STEP + 1) * STEP;
        output.emitWatermark(new Watermark(next - STEP - 1));
      }
    }

    @Override
    public void onPeriodicEmit(WatermarkOutput output) {}
  }
}
