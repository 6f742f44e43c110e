// The sink of the Nexmark queries.

package koel.peers.flink;

import java.io.Serializable;
import koel.peers.workloads.Digest;
import koel.peers.workloads.Run;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Hands the digest of an instance's rows to {@link Run}. */
final class DigestOperator<R> extends AbstractStreamOperator<Void>
    implements OneInputStreamOperator<R, Void> {
  private static final long serialVersionUID = 1L;

  private final Fingerprint<R> fingerprint;
  private transient Digest digest;

  /** A hash of every field of a row. */
  interface Fingerprint<R> extends Serializable {
    long of(R row);
  }

  DigestOperator(Fingerprint<R> fingerprint) {
    this.fingerprint = fingerprint;
  }

  @Override
  public void open() {
    digest = new Digest();
  }

  @Override
  public void processElement(StreamRecord<R> element) {
    digest.addCount(fingerprint.of(element.getValue()), 1);
  }

  @Override
  public void finish() {
    Run.finish(digest.toString());
  }
}
