// One reader's share of a text file, as words.

package koel.peers.workloads;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Reads in blocks and splits as Rust's {@code split_ascii_whitespace} does. A word keeps its UTF-8
 * bytes, one to a character: nothing is decoded, and strings compare in byte order.
 */
final class WordShare implements Job.Share<String> {
  private static final long SPACES = 1L << ' ' | 1L << '\t' | 1L << '\n' | 1L << '\f' | 1L << '\r';

  private final RandomAccessFile file;
  private byte[] buffer = new byte[64 * 1024];
  private long unread;
  private int position;
  private int limit;

  WordShare(String path, int index, int readers) throws IOException {
    file = new RandomAccessFile(path, "r");
    long end = lineStart(file.length() * (index + 1) / readers);
    long start = lineStart(file.length() * index / readers);
    file.seek(start);
    unread = end - start;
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

  @Override
  public boolean isDone() {
    return unread == 0;
  }

  /** Moves the unfinished word at {@code start} to the front and reads in behind it. */
  private void refill(int start) throws IOException {
    int kept = limit - start;
    System.arraycopy(buffer, start, buffer, 0, kept);
    if (kept == buffer.length) {
      buffer = Arrays.copyOf(buffer, 2 * kept);
    }
    int wanted = (int) Math.min(buffer.length - kept, unread);
    file.readFully(buffer, kept, wanted);
    unread -= wanted;
    position = 0;
    limit = kept + wanted;
  }

  /** The first offset at or after {@code offset} where a line starts or the file ends. */
  private long lineStart(long offset) throws IOException {
    if (offset == 0) {
      return 0;
    }
    file.seek(offset - 1);
    int next;
    do {
      next = file.read();
    } while (next != '\n' && next != -1);
    return file.getFilePointer();
  }

  private static boolean isSpace(byte next) {
    return (next & 0xff) <= ' ' && (SPACES >>> next & 1) != 0;
  }
}
