// One reader's share of a text file, as lines.

package koel.peers.workloads;

import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Gives every line, blank ones too, without its line feed. */
final class LineShare extends TextShare {
  LineShare(String path, int index, int readers) throws IOException {
    super(path, index, readers);
  }

  @Override
  public String poll() throws IOException {
    while (true) {
      int start = position;
      int end = start;
      while (end < limit && buffer[end] != '\n') {
        end++;
      }
      if (end == limit && unread > 0) {
        refill(start);
      } else if (start == limit) {
        file.close();
        return null;
      } else {
        position = Math.min(end + 1, limit);
        return new String(buffer, start, end - start, StandardCharsets.ISO_8859_1);
      }
    }
  }
}
