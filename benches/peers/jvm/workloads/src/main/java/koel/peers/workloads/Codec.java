// A hand-written encoding of tuples.

package koel.peers.workloads;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.io.Serializable;

/** For an engine that serialises its exchange. */
public interface Codec<T> extends Serializable {
  /** Encodes a tuple. */
  void write(T tuple, DataOutput out) throws IOException;

  /** Decodes what {@link #write} wrote. */
  T read(DataInput in) throws IOException;
}
