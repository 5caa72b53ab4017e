package fedpress;

/** An update that the SDK holds, and that has no final receipt yet. */
public final class PendingUpdate {
  private final int round;
  private final long bytes;
  private final boolean isProvisional;

  PendingUpdate(int round, long bytes, boolean isProvisional) {
    this.round = round;
    this.bytes = bytes;
    this.isProvisional = isProvisional;
  }

  public int getRound() {
    return round;
  }

  /** Encoded; 0 under secure aggregation. */
  public long getBytes() {
    return bytes;
  }

  /** A relay has taken it in this run. */
  public boolean isProvisional() {
    return isProvisional;
  }
}
