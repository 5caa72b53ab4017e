package fedpress;

/**
 * A task's part of the job's [job.config], until the client gets its next task. A key that is
 * absent fails with NOT_FOUND, and one of another type with INVALID_ARGUMENT.
 */
public final class Config {
  private final Calls calls;
  private final Task task;

  Config(Calls calls, Task task) {
    this.calls = calls;
    this.task = task;
  }

  /** Takes only true and false. */
  public boolean getBoolean(String key) {
    boolean[] value = {false};
    synchronized (calls) {
      Native.taskConfigBoolean(task.handle(), Native.bytes(key), value);
    }
    return value[0];
  }

  /** Takes only an integer. */
  public long getLong(String key) {
    long[] value = {0};
    synchronized (calls) {
      Native.taskConfigInteger(task.handle(), Native.bytes(key), value);
    }
    return value[0];
  }

  /** Takes an integer too. */
  public double getDouble(String key) {
    double[] value = {0};
    synchronized (calls) {
      Native.taskConfigNumber(task.handle(), Native.bytes(key), value);
    }
    return value[0];
  }

  /** Takes only a string. */
  public String getString(String key) {
    byte[][] value = {null};
    synchronized (calls) {
      Native.taskConfigText(task.handle(), Native.bytes(key), value);
    }
    return Native.text(value[0]);
  }

  /** All of it, with its lists and tables. */
  public String toJson() {
    byte[][] value = {null};
    synchronized (calls) {
      Native.taskConfigJson(task.handle(), value);
    }
    return Native.text(value[0]);
  }
}
