package fedpress;

/** One tensor of the job. */
public final class TensorInfo {
  /** In the order of their numbers in C. */
  public enum Role {
    TRAINABLE,
    BUFFER,
    FROZEN,
    LOCAL,
    SUM,
    PAYLOAD
  }

  private final String name;
  private final String dtype;
  private final long[] shape;
  private final long bytes;
  private final Role role;
  private final String sameAs;

  static TensorInfo ofTask(long task, int index) {
    return new TensorInfo(task, index, true);
  }

  static TensorInfo ofPublished(long published, int index) {
    return new TensorInfo(published, index, false);
  }

  private TensorInfo(long owner, int index, boolean isOfTask) {
    byte[][] name = {null};
    byte[][] dtype = {null};
    long[] bytes = {0};
    long[] role = {0};
    if (isOfTask) {
      shape = Native.taskTensor(owner, index, name, dtype, bytes, role);
      sameAs = Native.text(Native.taskTensorSameAs(owner, index));
    } else {
      shape = Native.publishedTensor(owner, index, name, dtype, bytes, role);
      sameAs = Native.text(Native.publishedTensorSameAs(owner, index));
    }
    this.name = Native.text(name[0]);
    this.dtype = Native.text(dtype[0]);
    this.bytes = bytes[0];
    this.role = Role.values()[(int) role[0]];
  }

  public String getName() {
    return name;
  }

  /** A safetensors name, such as "F32". */
  public String getDtype() {
    return dtype;
  }

  public long[] getShape() {
    return shape.clone();
  }

  /** In its own dtype. */
  public long getBytes() {
    return bytes;
  }

  public Role getRole() {
    return role;
  }

  /** The tensor for which this is only another name, or null. */
  public String getSameAs() {
    return sameAs.isEmpty() ? null : sameAs;
  }
}
