// One reader's share of a text file, in blocks.

package koel.peers.workloads;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.Arrays;

/**
 * Reads whole lines of a file in blocks, for a subclass to cut into strings. A string keeps its
 * UTF-8 bytes, one to a character: nothing is decoded, and strings compare in byte order.
 */
abstract class TextShare implements Job.Share<String> {
  final RandomAccessFile file;
  byte[] buffer = new byte[64 * 1024];
  long unread;
  int position;
  int limit;

  TextShare(String path, int index, int readers) throws IOException {
    file = new RandomAccessFile(path, "r");
    long end = lineStart(file.length() * (index + 1) / readers);
    long start = lineStart(file.length() * index / readers);
    file.seek(start);
    unread = end - start;
  }

  @Override
  public final boolean isDone() {
    return unread == 0;
  }

  /** Moves the unfinished piece at {@code start} to the front and reads in behind it. */
  final void refill(int start) throws IOException {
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
}
