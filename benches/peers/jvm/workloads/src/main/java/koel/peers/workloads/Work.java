// What a command line can ask for.

package koel.peers.workloads;

/** A {@link Job}, which any engine runs in the same way, or a query that each writes for itself. */
public sealed interface Work permits Job, Work.Nexmark {
  /** The Nexmark query with this number, over the first {@code events} events. */
  record Nexmark(int query, long events) implements Work {
    /** Refuses a query that does not exist. */
    public Nexmark {
      if (query < 0 || query > 8) {
        throw new IllegalArgumentException("there is no query `" + query + "`: they are 0 to 8");
      }
    }
  }
}
