// Nexmark's queries 3 and 8, which join people with their auctions.

package koel.peers.flink;

import it.unimi.dsi.fastutil.longs.Long2ObjectOpenHashMap;
import it.unimi.dsi.fastutil.longs.LongArrayList;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import koel.peers.workloads.ByteStrings;
import koel.peers.workloads.Codec;
import koel.peers.workloads.nexmark.Event;
import koel.peers.workloads.nexmark.Row;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;

/** Both sides of a join cross one exchange, cut down to what the query needs. */
final class SellerJoins {
  private SellerJoins() {}

  /** Query 3. */
  static DataStream<Row> localItems(DataStream<Event> events) {
    return bySeller(events, SellerJoins::localSide).flatMap(new LocalItems(), TupleType.chained());
  }

  /** Query 8. */
  static DataStream<Row> newSellers(DataStream<Event> events) {
    return bySeller(events, SellerJoins::newSide)
        .transform("join", TupleType.chained(), new NewSellers());
  }

  private static DataStream<Side> bySeller(
      DataStream<Event> events, FlatMapFunction<Event, Side> cut) {
    return events
        .flatMap(cut, new TupleType<>(new SideCodec()))
        .partitionCustom(FlinkRows::route, (Side side) -> Long.hashCode(side.seller()));
  }

  private static void localSide(Event event, Collector<Side> out) {
    if (event instanceof Event.Person it && it.isLocal()) {
      out.collect(new Person(it.id(), it.name(), it.city(), it.state()));
    } else if (event instanceof Event.Auction it && it.isWanted()) {
      out.collect(new Auction(it.seller(), it.id()));
    }
  }

  private static void newSide(Event event, Collector<Side> out) {
    if (event instanceof Event.Person it) {
      out.collect(new Person(it.id(), it.name()));
    } else if (event instanceof Event.Auction it) {
      out.collect(new Auction(it.seller(), it.reserve()));
    }
  }

  private sealed interface Side {
    long seller();
  }

  private record Person(long seller, String... texts) implements Side {}

  private record Auction(long seller, long number) implements Side {}

  /** A symmetric hash join, in the function's own maps. */
  private static final class LocalItems implements FlatMapFunction<Side, Row> {
    private static final long serialVersionUID = 1L;

    private final Long2ObjectOpenHashMap<String[]> people = new Long2ObjectOpenHashMap<>();
    private final Long2ObjectOpenHashMap<LongArrayList> waiting = new Long2ObjectOpenHashMap<>();

    @Override
    public void flatMap(Side side, Collector<Row> out) {
      if (side instanceof Person person) {
        people.put(person.seller, person.texts);
        LongArrayList auctions = waiting.remove(person.seller);
        if (auctions != null) {
          auctions.forEach((long auction) -> out.collect(item(person.texts, auction)));
        }
      } else if (side instanceof Auction auction) {
        String[] person = people.get(auction.seller);
        if (person == null) {
          waiting.computeIfAbsent(auction.seller, id -> new LongArrayList(2)).add(auction.number);
        } else {
          out.collect(item(person, auction.number));
        }
      }
    }

    private static Row item(String[] person, long auction) {
      return new Row.LocalItem(person[0], person[1], person[2], auction);
    }
  }

  private record Window(Long2ObjectOpenHashMap<String> names, List<Auction> auctions) {}

  /** A hash join of each window, once it is complete. */
  private static final class NewSellers extends SliceOperator<Side, Window, Row> {
    private static final long serialVersionUID = 1L;

    NewSellers() {
      super(Nexmark.WINDOW);
    }

    @Override
    Window empty() {
      return new Window(new Long2ObjectOpenHashMap<>(), new ArrayList<>());
    }

    @Override
    void take(Side side, long time) {
      if (side instanceof Person person) {
        slice(time).names.put(person.seller, person.texts[0]);
      } else if (side instanceof Auction auction) {
        slice(time).auctions.add(auction);
      }
    }

    @Override
    void complete(Window window, long last) {
      for (Auction auction : window.auctions) {
        String name = window.names.get(auction.seller);
        if (name != null) {
          emit(new Row.NewSeller(auction.seller, name, auction.number), last);
        }
      }
    }
  }

  /** The number of texts tells the sides apart, as an auction has none. */
  private record SideCodec() implements Codec<Side> {
    @Override
    public void write(Side side, DataOutput out) throws IOException {
      out.writeLong(side.seller());
      if (side instanceof Person person) {
        out.writeByte(person.texts.length);
        for (String text : person.texts) {
          ByteStrings.write(text, out);
        }
      } else if (side instanceof Auction auction) {
        out.writeByte(0);
        out.writeLong(auction.number);
      }
    }

    @Override
    public Side read(DataInput in) throws IOException {
      long seller = in.readLong();
      int count = in.readByte();
      if (count == 0) {
        return new Auction(seller, in.readLong());
      }
      String[] texts = new String[count];
      for (int i = 0; i < count; i++) {
        texts[i] = ByteStrings.read(in);
      }
      return new Person(seller, texts);
    }
  }
}
