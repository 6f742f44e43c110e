// Nexmark's queries 5 and 7, which pick a winner from each window of bids.

package koel.peers.flink;

import it.unimi.dsi.fastutil.longs.Long2LongMap;
import it.unimi.dsi.fastutil.longs.Long2LongMaps;
import it.unimi.dsi.fastutil.longs.Long2LongOpenHashMap;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.time.Duration;
import koel.peers.workloads.Codec;
import koel.peers.workloads.nexmark.Event;
import koel.peers.workloads.nexmark.Event.Bid;
import koel.peers.workloads.nexmark.Row;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Each source aggregates its own bids, and Flink's windows combine the parts. */
final class BidWindows {
  private static final Duration WINDOW = Duration.ofMillis(Nexmark.WINDOW);

  /** About how many auctions get bids in one slide. */
  private static final int AUCTIONS_PER_SLIDE = 3200;

  private BidWindows() {}

  /** Query 5. */
  static DataStream<Row> hotItems(DataStream<Event> events) {
    return events
        .transform("count", PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO, new Counts())
        .windowAll(SlidingEventTimeWindows.of(WINDOW, Duration.ofMillis(Nexmark.SLIDE)))
        .apply(BidWindows::hotItem, TupleType.chained());
  }

  /** Query 7. */
  static DataStream<Row> highestBids(DataStream<Event> events) {
    return events
        .transform("highest", new TupleType<>(new BidCodec()), new Highest())
        .windowAll(TumblingEventTimeWindows.of(WINDOW))
        .reduce(Bid::higher, BidWindows::highestBid, TupleType.chained());
  }

  private static void hotItem(TimeWindow window, Iterable<long[]> parts, Collector<Row> out) {
    Long2LongOpenHashMap counts = new Long2LongOpenHashMap(2 * AUCTIONS_PER_SLIDE);
    long hottest = 0;
    long most = 0;
    for (long[] part : parts) {
      for (int i = 0; i < part.length; i += 2) {
        long bids = counts.addTo(part[i], part[i + 1]) + part[i + 1];
        if (bids > most || bids == most && part[i] < hottest) {
          hottest = part[i];
          most = bids;
        }
      }
    }
    out.collect(new Row.HotItem(window.getEnd(), hottest, most));
  }

  private static void highestBid(TimeWindow window, Iterable<Bid> bid, Collector<Row> out) {
    out.collect(new Row.HighestBid(window.getEnd(), bid.iterator().next()));
  }

  /** Emits each slide's auctions, each followed by its number of bids. */
  private static final class Counts extends SliceOperator<Event, Long2LongOpenHashMap, long[]> {
    private static final long serialVersionUID = 1L;

    Counts() {
      super(Nexmark.SLIDE);
    }

    @Override
    Long2LongOpenHashMap empty() {
      return new Long2LongOpenHashMap(AUCTIONS_PER_SLIDE);
    }

    @Override
    void take(Event event, long time) {
      if (event instanceof Bid bid) {
        slice(time).addTo(bid.auction(), 1);
      }
    }

    @Override
    void complete(Long2LongOpenHashMap counts, long last) {
      long[] part = new long[2 * counts.size()];
      int filled = 0;
      for (Long2LongMap.Entry count : Long2LongMaps.fastIterable(counts)) {
        part[filled++] = count.getLongKey();
        part[filled++] = count.getLongValue();
      }
      emit(part, last);
    }
  }

  /** Emits each window's highest bid, which it keeps in an array of one. */
  private static final class Highest extends SliceOperator<Event, Bid[], Bid> {
    private static final long serialVersionUID = 1L;

    Highest() {
      super(Nexmark.WINDOW);
    }

    @Override
    Bid[] empty() {
      return new Bid[1];
    }

    @Override
    void take(Event event, long time) {
      if (event instanceof Bid bid) {
        Bid[] highest = slice(time);
        if (bid.higher(highest[0]) == bid) {
          highest[0] = bid;
        }
      }
    }

    @Override
    void complete(Bid[] highest, long last) {
      emit(highest[0], last);
    }
  }

  private record BidCodec() implements Codec<Bid> {
    @Override
    public void write(Bid bid, DataOutput out) throws IOException {
      out.writeLong(bid.auction());
      out.writeLong(bid.bidder());
      out.writeLong(bid.price());
      out.writeLong(bid.dateTime());
    }

    @Override
    public Bid read(DataInput in) throws IOException {
      return new Bid(in.readLong(), in.readLong(), in.readLong(), in.readLong());
    }
  }
}
