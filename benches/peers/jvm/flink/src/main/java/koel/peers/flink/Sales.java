// The join of auctions with their bids that Nexmark's queries 4 and 6 start from.

package koel.peers.flink;

import it.unimi.dsi.fastutil.longs.Long2ObjectOpenHashMap;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import koel.peers.workloads.Codec;
import koel.peers.workloads.nexmark.Event;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;

/** Finds the highest bid that each auction accepts. */
final class Sales {
  private Sales() {}

  /** An auction that accepted a bid. */
  record Sale(long time, long auction, long seller, long category, long price) {}

  /** Every sale, at its time. */
  static DataStream<Sale> of(DataStream<Event> events) {
    return events
        .flatMap(Sales::trade, new TupleType<>(new TradeCodec()))
        .partitionCustom(FlinkRows::route, (Trade trade) -> Long.hashCode(trade.auction()))
        .transform("sales", new TupleType<>(new SaleCodec()), new Auctions());
  }

  private static void trade(Event event, Collector<Trade> out) {
    if (event instanceof Event.Bid bid) {
      out.collect(new Offer(bid.auction(), bid.price()));
    } else if (event instanceof Event.Auction it) {
      out.collect(new Terms(it.id(), it.seller(), it.category(), it.reserve(), it.expires()));
    }
  }

  /** What the join needs of an event, beside its timestamp. */
  private sealed interface Trade {
    long auction();
  }

  private record Offer(long auction, long price) implements Trade {}

  private record Terms(long auction, long seller, long category, long reserve, long expires)
      implements Trade {}

  private static final class Open {
    final Terms terms;
    final long since;

    /** The highest accepted price, or zero. */
    long best;

    Open(Terms terms, long since) {
      this.terms = terms;
      this.since = since;
    }

    void bid(long price, long time) {
      if (price > best && price >= terms.reserve && time >= since && time < terms.expires) {
        best = price;
      }
    }
  }

  /** A bid that came before its auction, if that is to come. */
  private record Waiting(Offer offer, long time) {}

  /** What is settled when a slice closes. */
  private record Due(List<Waiting> bids, List<Open> closing) {}

  private static final class Auctions extends SliceOperator<Trade, Due, Sale> {
    private static final long serialVersionUID = 1L;

    private final Long2ObjectOpenHashMap<Open> auctions = new Long2ObjectOpenHashMap<>();

    Auctions() {
      super(Nexmark.STEP);
    }

    @Override
    Due empty() {
      return new Due(new ArrayList<>(), new ArrayList<>());
    }

    @Override
    void take(Trade trade, long time) {
      if (trade instanceof Terms terms) {
        Open open = new Open(terms, time);
        auctions.put(terms.auction, open);
        slice(terms.expires).closing.add(open);
      } else if (trade instanceof Offer offer && !apply(offer, time)) {
        slice(time).bids.add(new Waiting(offer, time));
      }
    }

    @Override
    void complete(Due due, long last) {
      due.bids.forEach(bid -> apply(bid.offer, bid.time));
      for (Open open : due.closing) {
        Terms it = open.terms;
        auctions.remove(it.auction);
        if (open.best > 0) {
          emit(new Sale(it.expires, it.auction, it.seller, it.category, open.best), it.expires);
        }
      }
    }

    /** Returns whether the auction is known. */
    private boolean apply(Offer offer, long time) {
      Open open = auctions.get(offer.auction);
      if (open != null) {
        open.bid(offer.price, time);
      }
      return open != null;
    }
  }

  private record TradeCodec() implements Codec<Trade> {
    @Override
    public void write(Trade trade, DataOutput out) throws IOException {
      out.writeBoolean(trade instanceof Offer);
      out.writeLong(trade.auction());
      if (trade instanceof Offer offer) {
        out.writeLong(offer.price);
      } else if (trade instanceof Terms terms) {
        out.writeLong(terms.seller);
        out.writeLong(terms.category);
        out.writeLong(terms.reserve);
        out.writeLong(terms.expires);
      }
    }

    @Override
    public Trade read(DataInput in) throws IOException {
      return in.readBoolean()
          ? new Offer(in.readLong(), in.readLong())
          : new Terms(in.readLong(), in.readLong(), in.readLong(), in.readLong(), in.readLong());
    }
  }

  private record SaleCodec() implements Codec<Sale> {
    @Override
    public void write(Sale sale, DataOutput out) throws IOException {
      out.writeLong(sale.time);
      out.writeLong(sale.auction);
      out.writeLong(sale.seller);
      out.writeLong(sale.category);
      out.writeLong(sale.price);
    }

    @Override
    public Sale read(DataInput in) throws IOException {
      return new Sale(in.readLong(), in.readLong(), in.readLong(), in.readLong(), in.readLong());
    }
  }
}
