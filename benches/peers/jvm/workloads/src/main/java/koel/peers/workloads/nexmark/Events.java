// The events, each a pure function of its number, the same as the Rust programs'.

package koel.peers.workloads.nexmark;

import java.nio.charset.StandardCharsets;
import koel.peers.workloads.Job;
import koel.peers.workloads.Run;
import koel.peers.workloads.SplitMix;

/** One source's events. The {@code koel-nexmark} crate explains their shape. */
public final class Events implements Job.Share<Event> {
  /** No event's time is more than this before that of an event with a lower number. */
  public static final long MAX_DISORDER = 20;

  private static final long BASE_TIME = 1_436_918_400_000L;
  private static final long EVENTS_PER_SECOND = 10_000;
  private static final long FIRST_ID = 1000;
  private static final long ROUND = 50;
  private static final long AUCTIONS_PER_ROUND = 3;
  private static final long ACTIVE_PEOPLE = 1000;
  private static final long ACTIVE_AUCTIONS = 100;
  private static final long LEAD = 10;
  private static final long HOT_EVERY = 100;
  private static final long LONGEST_AUCTION =
      2 * ACTIVE_AUCTIONS * ROUND * 1000 / (AUCTIONS_PER_ROUND * EVENTS_PER_SECOND);
  private static final long BLOCK = 200;

  private static final String[] FIRST_NAMES = {
    "Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana"
  };
  private static final String[] LAST_NAMES = {
    "Ito", "Jensen", "Kaur", "Lopez", "Moreau", "Novak", "Okoro", "Park"
  };
  private static final String[] DOMAINS = {"@example.com", "@example.net", "@example.org"};
  private static final String[] CITIES = {
    "Phoenix", "Los Angeles", "Boise", "Portland", "Seattle", "Cheyenne"
  };
  private static final String[] STATES = {"AZ", "CA", "ID", "OR", "WA", "WY"};
  private static final String[] ITEMS = {
    "brass telescope", "oak desk", "racing bicycle", "film camera", "wool rug", "chess set"
  };
  private static final String[] DESCRIPTIONS = {
    "New and unused, in the maker's box with all its papers",
    "Lightly used, with a few marks that the pictures show",
    "Restored last year, and in good working order",
    "Worn and incomplete, sold for parts or repair"
  };

  private final long events;
  private final long gap;
  private long next;
  private long blockEnd;

  /** Opens the share of source {@code index} of {@code sources}, in the first events. */
  public Events(long events, int index, int sources) {
    Run.start();
    this.events = events;
    gap = (sources - 1) * BLOCK;
    next = index * BLOCK;
    blockEnd = next + BLOCK;
  }

  @Override
  public Event poll() {
    if (next == blockEnd) {
      next += gap;
      blockEnd = next + BLOCK;
    }
    return isDone() ? null : event(next++);
  }

  @Override
  public boolean isDone() {
    return next >= events;
  }

  private static Event event(long number) {
    long round = number / ROUND;
    long place = number % ROUND;
    if (place > AUCTIONS_PER_ROUND) {
      return bid(number, round);
    }
    return place == 0 ? person(number, round) : auction(number, round, place - 1);
  }

  private static Event person(long number, long round) {
    long one = dice(number, 0);
    long two = dice(number, 1);
    long three = dice(number, 2);
    byte[] card = new byte[19];
    for (int group = 0; group < 4; group++) {
      int digits = (int) (group < 3 ? roll(two, group + 1, 10_000) : roll(three, 0, 10_000));
      for (int place = 3; place >= 0; place--, digits /= 10) {
        card[group * 5 + place] = (byte) ('0' + digits % 10);
      }
    }
    card[4] = card[9] = card[14] = ' ';
    String last = pick(one, 2, LAST_NAMES);
    return new Event.Person(
        FIRST_ID + round,
        pick(one, 1, FIRST_NAMES) + " " + last,
        last + pick(one, 3, DOMAINS),
        new String(card, StandardCharsets.ISO_8859_1),
        pick(two, 0, CITIES),
        pick(two, 0, STATES),
        time(number, one));
  }

  private static Event auction(long number, long round, long place) {
    long one = dice(number, 0);
    long two = dice(number, 1);
    long three = dice(number, 2);
    long time = time(number, one);
    long initialBid = price(one, 1);
    return new Event.Auction(
        FIRST_ID + round * AUCTIONS_PER_ROUND + place,
        pick(one, 3, ITEMS),
        pick(two, 0, DESCRIPTIONS),
        initialBid,
        initialBid + price(two, 1),
        time,
        time + 1 + roll(two, 3, LONGEST_AUCTION),
        id(three, round, ACTIVE_PEOPLE, 4, 0),
        10 + roll(three, 2, 5));
  }

  private static Event bid(long number, long round) {
    long one = dice(number, 0);
    long two = dice(number, 1);
    long latestAuction = (round + 1) * AUCTIONS_PER_ROUND - 1;
    return new Event.Bid(
        id(one >>> 16, latestAuction, ACTIVE_AUCTIONS, 2, 0),
        id(one >>> 48 | two << 16, round, ACTIVE_PEOPLE, 4, 1),
        price(two, 1),
        time(number, one));
  }

  /** Four rolls of sixteen bits, the first in the lowest. */
  private static long dice(long number, int index) {
    return SplitMix.mix(number * 4 + index);
  }

  private static long roll(long dice, int index, long sides) {
    return ((dice >>> 16 * index & 0xffff) * sides) >>> 16;
  }

  private static String pick(long dice, int index, String[] texts) {
    return texts[(int) roll(dice, index, texts.length)];
  }

  private static long time(long number, long dice) {
    return BASE_TIME + number / (EVENTS_PER_SECOND / 1000) + roll(dice, 0, MAX_DISORDER + 1);
  }

  /** Takes two rolls. */
  private static long price(long dice, int index) {
    long least = 100L << roll(dice, index, 20);
    return least + roll(dice, index + 1, least);
  }

  /** Takes the first two rolls. The choice is a mask, as no branch could be predicted. */
  private static long id(long dice, long latest, long mostActive, long coldOdds, long hotOffset) {
    long active = Math.min(mostActive, latest + 1);
    long cold = latest + 1 - active + roll(dice, 0, active + LEAD);
    long hot = latest / HOT_EVERY * HOT_EVERY + hotOffset;
    long isCold = (roll(dice, 1, coldOdds) - 1) >> 63;
    return FIRST_ID + (cold & isCold | hot & ~isCold);
  }
}
