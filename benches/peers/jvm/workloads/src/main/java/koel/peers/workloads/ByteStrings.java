// The encoding of strings that hold one byte in each character.

package koel.peers.workloads;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Copies a string in bulk, where Flink's own serialiser goes character by character. */
public final class ByteStrings {
  private ByteStrings() {}

  /** Encodes a string. */
  public static void write(String text, DataOutput out) throws IOException {
    out.writeInt(text.length());
    out.write(text.getBytes(StandardCharsets.ISO_8859_1));
  }

  /** Decodes what {@link #write} wrote. */
  public static String read(DataInput in) throws IOException {
    byte[] bytes = new byte[in.readInt()];
    in.readFully(bytes);
    return new String(bytes, StandardCharsets.ISO_8859_1);
  }
}
