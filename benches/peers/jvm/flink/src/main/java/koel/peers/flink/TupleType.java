// A job's own encoding as a Flink type.

package koel.peers.flink;

import java.io.IOException;
import koel.peers.workloads.Job;
import org.apache.flink.api.common.serialization.SerializerConfig;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.base.TypeSerializerSingleton;
import org.apache.flink.api.java.typeutils.GenericTypeInfo;
import org.apache.flink.core.memory.DataInputView;
import org.apache.flink.core.memory.DataOutputView;

/** Serialises tuples field by field, with neither reflection nor Kryo. */
final class TupleType<T> extends GenericTypeInfo<T> {
  private static final long serialVersionUID = 1L;

  private final Job<T> job;

  @SuppressWarnings("unchecked") // Flink uses the class only to pick a serialiser.
  TupleType(Job<T> job) {
    super((Class<T>) Object.class);
    this.job = job;
  }

  @Override
  public TypeSerializer<T> createSerializer(SerializerConfig config) {
    return new Serializer<>(job);
  }

  private static final class Serializer<T> extends TypeSerializerSingleton<T> {
    private static final long serialVersionUID = 1L;

    private final Job<T> job;

    Serializer(Job<T> job) {
      this.job = job;
    }

    @Override
    public void serialize(T tuple, DataOutputView out) throws IOException {
      job.write(tuple, out);
    }

    @Override
    public T deserialize(DataInputView in) throws IOException {
      return job.read(in);
    }

    @Override
    public T deserialize(T reuse, DataInputView in) throws IOException {
      return job.read(in);
    }

    @Override
    public T copy(T tuple) {
      return tuple;
    }

    @Override
    public T copy(T tuple, T reuse) {
      return tuple;
    }

    @Override
    public void copy(DataInputView in, DataOutputView out) throws IOException {
      job.write(job.read(in), out);
    }

    @Override
    public boolean isImmutableType() {
      return true;
    }

    @Override
    public T createInstance() {
      return null;
    }

    @Override
    public int getLength() {
      return -1;
    }

    @Override
    public TypeSerializerSnapshot<T> snapshotConfiguration() {
      throw new UnsupportedOperationException("tuples are never kept in Flink's state");
    }
  }
}
