// The stopwatch and the results of the one run that a process makes.

package koel.peers.workloads;

import java.io.BufferedWriter;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Times a run from its first tuple to its last result, which leaves the engine's start-up out. It
 * is static because engines copy their operators, and all copies live in this process.
 */
public final class Run {
  private static final BlockingQueue<Part> PARTS = new LinkedBlockingQueue<>();
  private static Long start;

  /** A word, one character to a byte, and its final count. */
  record WordCount(String word, long count) {}

  private record Part(List<String> lines, List<WordCount> counts) {}

  private Run() {}

  /** The {@link System#nanoTime} of the first call. Each source calls it as it opens. */
  public static synchronized long start() {
    if (start == null) {
      start = System.nanoTime();
    }
    return start;
  }

  /** Ends one operator instance with lines to print. */
  public static void finish(String... lines) {
    PARTS.add(new Part(List.of(lines), List.of()));
  }

  /** Ends one operator instance with its part of the ranking. */
  static void finish(List<WordCount> counts) {
    PARTS.add(new Part(List.of(), counts));
  }

  /** Waits for this many instances, prints their results, then {@code seconds ELAPSED}. */
  public static void print(int instances) throws InterruptedException, IOException {
    Writer out =
        new BufferedWriter(new OutputStreamWriter(System.out, StandardCharsets.ISO_8859_1));
    List<WordCount> ranking = new ArrayList<>();
    for (int i = 0; i < instances; i++) {
      Part part = PARTS.take();
      ranking.addAll(part.counts);
      for (String line : part.lines) {
        out.append(line).append('\n');
      }
    }
    ranking.sort(
        (a, b) -> a.count == b.count ? a.word.compareTo(b.word) : Long.compare(b.count, a.count));
    for (WordCount entry : ranking) {
      out.append(entry.word).append('\t').append(Long.toString(entry.count)).append('\n');
    }
    out.flush();
    out.append("seconds " + (System.nanoTime() - start()) / 1e9 + "\n").flush();
  }
}
