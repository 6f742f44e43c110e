// A stream's shares as a Flink source.

package koel.peers.flink;

import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import koel.peers.workloads.Job;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** Each reader finds its share from its own index, so no splits are handed out. */
record ShareSource<T>(Shares<T> shares) implements Source<T, SourceSplit, Void> {
  /** How many tuples a reader emits before it returns to the task's mailbox. */
  private static final int BURST = 256;

  /** A stream that several sources read. */
  interface Shares<T> extends Serializable {
    /** Opens the share of source {@code index} of {@code sources}. */
    Job.Share<T> open(int index, int sources) throws IOException;
  }

  @Override
  public Boundedness getBoundedness() {
    return Boundedness.BOUNDED;
  }

  @Override
  public SourceReader<T, SourceSplit> createReader(SourceReaderContext context) {
    return new Reader<>(shares, context);
  }

  @Override
  public SplitEnumerator<SourceSplit, Void> createEnumerator(
      SplitEnumeratorContext<SourceSplit> context) {
    return new NoSplits();
  }

  @Override
  public SplitEnumerator<SourceSplit, Void> restoreEnumerator(
      SplitEnumeratorContext<SourceSplit> context, Void checkpoint) {
    return new NoSplits();
  }

  @Override
  public SimpleVersionedSerializer<SourceSplit> getSplitSerializer() {
    return new NoBytes<>();
  }

  @Override
  public SimpleVersionedSerializer<Void> getEnumeratorCheckpointSerializer() {
    return new NoBytes<>();
  }

  private static final class Reader<T> implements SourceReader<T, SourceSplit> {
    private final Shares<T> shares;
    private final SourceReaderContext context;
    private Job.Share<T> share;

    Reader(Shares<T> shares, SourceReaderContext context) {
      this.shares = shares;
      this.context = context;
    }

    @Override
    public InputStatus pollNext(ReaderOutput<T> output) throws IOException {
      if (share == null) {
        // Opening starts the stopwatch, so it waits until the task is running.
        share = shares.open(context.getIndexOfSubtask(), context.currentParallelism());
      }
      for (int i = 0; i < BURST; i++) {
        T tuple = share.poll();
        if (tuple == null) {
          // The shortest sleep gave a lower p99 than yielding did.
          LockSupport.parkNanos(1);
          return share.isDone() ? InputStatus.END_OF_INPUT : InputStatus.MORE_AVAILABLE;
        }
        output.collect(tuple);
      }
      return InputStatus.MORE_AVAILABLE;
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
      return CompletableFuture.completedFuture(null);
    }

    @Override
    public List<SourceSplit> snapshotState(long checkpoint) {
      return List.of();
    }

    @Override
    public void start() {}

    @Override
    public void addSplits(List<SourceSplit> splits) {}

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {}
  }

  private static final class NoSplits implements SplitEnumerator<SourceSplit, Void> {
    @Override
    public Void snapshotState(long checkpoint) {
      return null;
    }

    @Override
    public void start() {}

    @Override
    public void handleSplitRequest(int reader, String host) {}

    @Override
    public void addSplitsBack(List<SourceSplit> splits, int reader) {}

    @Override
    public void addReader(int reader) {}

    @Override
    public void close() {}
  }

  private static final class NoBytes<E> implements SimpleVersionedSerializer<E> {
    @Override
    public int getVersion() {
      return 1;
    }

    @Override
    public byte[] serialize(E nothing) {
      return new byte[0];
    }

    @Override
    public E deserialize(int version, byte[] bytes) {
      return null;
    }
  }
}
