// One reader's share of a text file, as words.

package koel.peers.workloads;

import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Splits as Rust's {@code split_ascii_whitespace} does. */
final class WordShare extends TextShare {
  private static final long SPACES = 1L << ' ' | 1L << '\t' | 1L << '\n' | 1L << '\f' | 1L << '\r';

  WordShare(String path, int index, int readers) throws IOException {
    super(path, index, readers);
  }

  @Override
  public String poll() throws IOException {
    while (true) {
      int start = position;
      while (start < limit && isSpace(buffer[start])) {
        start++;
      }
      int end = start;
      while (end < limit && !isSpace(buffer[end])) {
        end++;
      }
      if (end == limit && unread > 0) {
        refill(start);
      } else if (start == end) {
        file.close();
        return null;
      } else {
        position = end;
        return new String(buffer, start, end - start, StandardCharsets.ISO_8859_1);
      }
    }
  }

  static boolean isSpace(byte next) {
    return (next & 0xff) <= ' ' && (SPACES >>> next & 1) != 0;
  }
}
