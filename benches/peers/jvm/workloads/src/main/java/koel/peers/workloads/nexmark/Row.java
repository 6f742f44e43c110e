// The queries' result rows, the same as the Rust programs'.

package koel.peers.workloads.nexmark;

/** A row of a result. The {@code koel-nexmark} crate defines the queries and their fields. */
public interface Row {
  /** A hash of every field. */
  long fingerprint();

  /** Folds the next field into a fingerprint, which starts at zero. */
  static long fold(long hash, long field) {
    return (Long.rotateLeft(hash, 23) ^ field) * 0x9e3779b97f4a7c15L;
  }

  /** The same for text, which is ASCII. */
  static long fold(long hash, String field) {
    return fold(hash, Integer.toUnsignedLong(field.hashCode()));
  }

  /** A row of query 2. */
  record SelectedBid(long auction, long price) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(0, auction), price);
    }
  }

  /** A row of query 3. */
  record LocalItem(String name, String city, String state, long auction) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(fold(fold(0, name), city), state), auction);
    }
  }

  /** A row of query 4. */
  record CategoryPrice(long windowEnd, long category, long average) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(fold(0, windowEnd), category), average);
    }
  }

  /** A row of query 5. */
  record HotItem(long windowEnd, long auction, long bids) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(fold(0, windowEnd), auction), bids);
    }
  }

  /** A row of query 6. */
  record SellerPrice(long seller, long auction, long average) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(fold(0, seller), auction), average);
    }
  }

  /** A row of query 7. */
  record HighestBid(long windowEnd, Event.Bid bid) implements Row {
    @Override
    public long fingerprint() {
      return bid.foldInto(fold(0, windowEnd));
    }
  }

  /** A row of query 8. */
  record NewSeller(long id, String name, long reserve) implements Row {
    @Override
    public long fingerprint() {
      return fold(fold(fold(0, id), name), reserve);
    }
  }
}
