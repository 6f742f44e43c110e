// What an engine must be given to run one kind of work.

package koel.peers.workloads;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.io.Serializable;

/** The user logic of one row: a source, a key, an encoding and the state behind the exchange. */
public interface Job<T> extends Serializable {
  /** Opens the share of source {@code index} of {@code sources}. */
  Share<T> open(int index, int sources) throws IOException;

  /** The key that picks a tuple's operator instance. */
  Object key(T tuple);

  /** The state of one operator instance, still empty. */
  State<T> newState();

  /** Encodes a tuple, for an engine that serialises its exchange. */
  void write(T tuple, DataOutput out) throws IOException;

  /** Decodes what {@link #write} wrote. */
  T read(DataInput in) throws IOException;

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
