// The `keyed-words`, `wordcount` and `tracked-words` work.

package koel.peers.workloads;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Counts the words of a file, and ends with the ranking if {@code ranked}, else with a digest. */
public record Words(String file, boolean ranked) implements Job<String> {
  @Override
  public Share<String> open(int index, int sources) throws IOException {
    Run.start();
    return new WordShare(file, index, sources);
  }

  /** Opens the same share as {@link #open}, as lines for {@link #split}. */
  public Share<String> openLines(int index, int sources) throws IOException {
    Run.start();
    return new LineShare(file, index, sources);
  }

  /** Hands each word of {@code line} to {@code out}. */
  public static void split(String line, Consumer<String> out) {
    int start = 0;
    for (int end = 0; end <= line.length(); end++) {
      if (end == line.length() || WordShare.isSpace((byte) line.charAt(end))) {
        if (start < end) {
          out.accept(line.substring(start, end));
        }
        start = end + 1;
      }
    }
  }

  @Override
  public Object key(String word) {
    return word;
  }

  @Override
  public State<String> newState() {
    return new Counts(ranked, new HashMap<>());
  }

  @Override
  public void write(String word, DataOutput out) throws IOException {
    ByteStrings.write(word, out);
  }

  @Override
  public String read(DataInput in) throws IOException {
    return ByteStrings.read(in);
  }

  private record Counts(boolean ranked, Map<String, long[]> counts) implements State<String> {
    @Override
    public void update(String word) {
      counts.computeIfAbsent(word, key -> new long[1])[0]++;
    }

    @Override
    public void finish() {
      if (ranked) {
        List<Run.WordCount> part = new ArrayList<>(counts.size());
        counts.forEach((word, count) -> part.add(new Run.WordCount(word, count[0])));
        Run.finish(part);
      } else {
        Digest digest = new Digest();
        counts.forEach((word, count) -> digest.addWord(word, count[0]));
        Run.finish(digest.toString());
      }
    }
  }
}
