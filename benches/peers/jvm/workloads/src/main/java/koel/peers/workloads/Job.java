// What an engine must be given to run one kind of work.

package koel.peers.workloads;

import java.io.IOException;

/** The user logic of one row: a source, a key, an encoding and the state behind the exchange. */
public non-sealed interface Job<T> extends Work, Codec<T> {
  /** Opens the share of source {@code index} of {@code sources}. */
  Share<T> open(int index, int sources) throws IOException;

  /** The key that picks a tuple's operator instance. */
  Object key(T tuple);

  /** The state of one operator instance, still empty. */
  State<T> newState();

  /** One source's part of the stream. */
  interface Share<T> {
    /** The next tuple, or null if none is ready. Never waits for one. */
    T poll() throws IOException;

    /** Whether the share has ended. Asked after {@link #poll} returns null. */
    boolean isDone();
  }

  /** What one instance of the stateful operator keeps. */
  interface State<T> {
    /** Takes one tuple in. */
    void update(T tuple);

    /** Hands the final result to {@link Run}. */
    void finish();
  }
}
