// The three kinds of event, the same as the Rust programs'.

package koel.peers.workloads.nexmark;

import static koel.peers.workloads.nexmark.Row.fold;

import java.util.Comparator;

/**
 * Something that happens at the auction site. It is not a {@link Row}, because the JVM caches one
 * interface for each class, and casts to two in turn make the threads fight over that cache.
 */
public sealed interface Event {
  /** A hash of every field, for the rows of queries 0 and 1. */
  long fingerprint();

  /** The event's time, in milliseconds since 1970. */
  long dateTime();

  /** Someone who may sell and bid. */
  record Person(
      long id,
      String name,
      String emailAddress,
      String creditCard,
      String city,
      String state,
      long dateTime)
      implements Event {
    /** Whether query 3 suggests this person's items. */
    public boolean isLocal() {
      return state.equals("OR") || state.equals("ID") || state.equals("CA");
    }

    @Override
    public long fingerprint() {
      long hash = fold(fold(fold(fold(0, id), name), emailAddress), creditCard);
      return fold(fold(fold(hash, city), state), dateTime);
    }
  }

  /** An item on sale. */
  record Auction(
      long id,
      String itemName,
      String description,
      long initialBid,
      long reserve,
      long dateTime,
      long expires,
      long seller,
      long category)
      implements Event {
    /** Whether this is in the category that query 3 suggests. */
    public boolean isWanted() {
      return category == 10;
    }

    @Override
    public long fingerprint() {
      long hash = fold(fold(fold(fold(0, id), itemName), description), initialBid);
      return fold(fold(fold(fold(fold(hash, reserve), dateTime), expires), seller), category);
    }
  }

  /** An offer for an item. */
  record Bid(long auction, long bidder, long price, long dateTime) implements Event {
    private static final Comparator<Bid> TIES =
        Comparator.comparingLong(Bid::dateTime)
            .thenComparingLong(Bid::auction)
            .thenComparingLong(Bid::bidder);

    /** The row of query 1. */
    public Bid inEuros() {
      return new Bid(auction, bidder, price * 89 / 100, dateTime);
    }

    /** Whether query 2 has a row for this bid. */
    public boolean isSelected() {
      return auction % 123 == 0;
    }

    /** Whichever query 7 prefers, of this bid and another that may be null. */
    public Bid higher(Bid other) {
      if (other == null || price > other.price) {
        return this;
      }
      return price == other.price && TIES.compare(this, other) < 0 ? this : other;
    }

    @Override
    public long fingerprint() {
      return foldInto(0);
    }

    long foldInto(long hash) {
      return fold(fold(fold(fold(hash, auction), bidder), price), dateTime);
    }
  }
}
