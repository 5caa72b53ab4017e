package fedpress;

/** A task; or that the job is finished; or when to ask again. */
public final class CheckInResult {
  private final Task task;
  private final long comeBackAfterMillis;

  CheckInResult(Task task, long comeBackAfterMillis) {
    this.task = task;
    this.comeBackAfterMillis = comeBackAfterMillis;
  }

  /** Null if there is none. */
  public Task getTask() {
    return task;
  }

  public boolean isFinished() {
    return comeBackAfterMillis < 0;
  }

  public long getComeBackAfterMillis() {
    return Math.max(comeBackAfterMillis, 0);
  }
}
