// A hand-written encoding as a Flink type.

package koel.peers.flink;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import koel.peers.workloads.Codec;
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

  private final Codec<T> codec;

  @SuppressWarnings("unchecked") // Flink uses the class only to pick a serialiser.
  TupleType(Codec<T> codec) {
    super((Class<T>) Object.class);
    this.codec = codec;
  }

  /** The type of tuples that only pass between chained operators, and so need no encoding. */
  static <T> TupleType<T> chained() {
    return new TupleType<>(new NoCodec<>());
  }

  @Override
  public TypeSerializer<T> createSerializer(SerializerConfig config) {
    return new Serializer<>(codec);
  }

  private record NoCodec<T>() implements Codec<T> {
    @Override
    public void write(T tuple, DataOutput out) throws IOException {
      throw new IOException("the operators are not chained");
    }

    @Override
    public T read(DataInput in) throws IOException {
      throw new IOException("the operators are not chained");
    }
  }

  private static final class Serializer<T> extends TypeSerializerSingleton<T> {
    private static final long serialVersionUID = 1L;

    private final Codec<T> codec;

    Serializer(Codec<T> codec) {
      this.codec = codec;
    }

    @Override
    public void serialize(T tuple, DataOutputView out) throws IOException {
      codec.write(tuple, out);
    }

    @Override
    public T deserialize(DataInputView in) throws IOException {
      return codec.read(in);
    }

    @Override
    public T deserialize(T reuse, DataInputView in) throws IOException {
      return codec.read(in);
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
      codec.write(codec.read(in), out);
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
      throw new UnsupportedOperationException("the rows take no checkpoints");
    }
  }
}
