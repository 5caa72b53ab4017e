package fedpress;

/** One tensor of the job. */
public final class TensorInfo {
  /** In the order of their numbers in C. */
  public enum Role {
    TRAINABLE,
    BUFFER,
    FROZEN,
    LOCAL
  }

  private final String name;
  private final String dtype;
  private final long[] shape;
  private final long bytes;
  private final Role role;
  private final String sameAs;

  TensorInfo(long task, int index) {
    byte[][] name = {null};
    byte[][] dtype = {null};
    long[] bytes = {0};
    long[] role = {0};
    shape = Native.taskTensor(task, index, name, dtype, bytes, role);
    this.name = Native.text(name[0]);
    this.dtype = Native.text(dtype[0]);
    this.bytes = bytes[0];
    this.role = Role.values()[(int) role[0]];
    sameAs = Native.text(Native.taskTensorSameAs(task, index));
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
