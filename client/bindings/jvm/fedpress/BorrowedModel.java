package fedpress;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A C model over the app's direct buffers, for the length of one call. */
final class BorrowedModel implements AutoCloseable {
  final long handle;
  private final List<Buffer> buffers = new ArrayList<>(); // Keeps them from being collected.

  BorrowedModel() {
    long[] made = {0};
    Native.modelNew(made);
    handle = made[0];
  }

  void addAll(
      Map<String, ? extends Buffer> weights, Map<String, TensorInfo> tensors, boolean isWritten) {
    for (Map.Entry<String, ? extends Buffer> weight : weights.entrySet()) {
      TensorInfo info = tensors.get(weight.getKey());
      if (info == null) { // The SDK then says which name may be meant.
        byte[] name = Native.bytes(weight.getKey());
        Native.modelAdd(handle, name, Native.bytes("U8"), new long[1], allocate(0), 0);
      } else if (info.getRole() != TensorInfo.Role.LOCAL) {
        add(info, weight.getValue(), isWritten);
      }
    }
  }

  /** New buffers for all but the local tensors, and the further names of tied ones. */
  static Map<String, ByteBuffer> allocateAll(Map<String, TensorInfo> tensors) {
    Map<String, ByteBuffer> weights = new LinkedHashMap<>();
    for (TensorInfo info : tensors.values()) {
      if (info.getRole() == TensorInfo.Role.LOCAL || info.getSameAs() != null) {
        continue;
      }
      if (info.getBytes() > Integer.MAX_VALUE) {
        throw FedpressException.invalid("tensor \"" + info.getName() + "\" is over 2 GiB");
      }
      weights.put(info.getName(), allocate((int) info.getBytes()));
    }
    return weights;
  }

  /** Adds those further names, over the same memory. */
  static Map<String, ByteBuffer> withTiedNames(
      Map<String, ByteBuffer> weights, Map<String, TensorInfo> tensors) {
    for (TensorInfo info : tensors.values()) {
      if (weights.containsKey(info.getSameAs())) {
        ByteBuffer shared = weights.get(info.getSameAs());
        weights.put(info.getName(), shared.duplicate().order(shared.order()));
      }
    }
    return weights;
  }

  private static ByteBuffer allocate(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  private void add(TensorInfo info, Buffer buffer, boolean isWritten) {
    String dtype = info.getDtype();
    long width = 1;
    ByteOrder order;
    if (buffer instanceof FloatBuffer) {
      dtype = "F32";
      width = 4;
      order = ((FloatBuffer) buffer).order();
    } else if (buffer instanceof DoubleBuffer) {
      dtype = "F64";
      width = 8;
      order = ((DoubleBuffer) buffer).order();
    } else if (buffer instanceof ByteBuffer) {
      order = ((ByteBuffer) buffer).order();
    } else {
      throw refusal(info, "a ByteBuffer, a FloatBuffer or a DoubleBuffer");
    }
    if (!buffer.isDirect()) {
      throw refusal(info, "a direct buffer, as from ByteBuffer.allocateDirect");
    }
    if (order != ByteOrder.LITTLE_ENDIAN) {
      throw refusal(info, "a little-endian buffer; call order(ByteOrder.LITTLE_ENDIAN) first");
    }
    if (isWritten && buffer.isReadOnly()) {
      throw refusal(info, "a buffer that is not read-only");
    }
    buffers.add(buffer);
    byte[] name = Native.bytes(info.getName());
    long bytes = width * buffer.capacity();
    Native.modelAdd(handle, name, Native.bytes(dtype), info.getShape(), buffer, bytes);
  }

  private static FedpressException refusal(TensorInfo info, String expected) {
    return FedpressException.invalid("tensor \"" + info.getName() + "\": expected " + expected);
  }

  @Override
  public void close() {
    Native.modelFree(handle);
    buffers.clear();
  }
}
