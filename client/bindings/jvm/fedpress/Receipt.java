package fedpress;

/** What has become of an update. */
public final class Receipt {
  private final boolean isAccepted;
  private final boolean isProvisional;
  private final String reason;

  Receipt(boolean isAccepted, boolean isProvisional, String reason) {
    this.isAccepted = isAccepted;
    this.isProvisional = isProvisional;
    this.reason = reason;
  }

  /** False if the round had closed, which is no error. */
  public boolean isAccepted() {
    return isAccepted;
  }

  /** A relay has the update. The next check-in sees it through. */
  public boolean isProvisional() {
    return isProvisional;
  }

  /** Why it was not accepted. */
  public String getReason() {
    return reason;
  }
}
