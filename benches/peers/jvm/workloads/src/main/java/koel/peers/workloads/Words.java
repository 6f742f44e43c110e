// The `keyed-words` and `wordcount` work.

package koel.peers.workloads;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Counts the words of a file, and ends with the ranking if {@code ranked}, else with a digest. */
public record Words(String file, boolean ranked) implements Job<String> {
  @Override
  public Share<String> open(int index, int sources) throws IOException {
    Run.start();
    return new WordShare(file, index, sources);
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
