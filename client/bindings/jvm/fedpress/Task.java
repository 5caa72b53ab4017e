package fedpress;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * An offer of work in one round. It ends with a receipt, or when the client gets its next task.
 *
 * <p>Weights are direct, little-endian buffers by name, which the SDK reads and writes in place. It
 * uses a buffer's whole capacity, whatever its position and limit. A ByteBuffer has the job's
 * dtype; a FloatBuffer or a DoubleBuffer can hold any floating tensor.
 */
public final class Task {
  /** In the order of their numbers in C. */
  public enum Kind {
    TRAIN,
    EVALUATE
  }

  private final Calls calls;
  private final String job;
  private final Kind kind;
  private final int round;
  private final int rounds;
  private final long downloadBytes;
  private final boolean isResumed;
  private final Map<String, TensorInfo> tensors = new LinkedHashMap<>();
  private volatile long version;

  Task(Calls calls, long handle) {
    this.calls = calls;
    job = Native.text(Native.taskJob(handle));
    kind = Kind.values()[(int) Native.taskKind(handle)];
    round = (int) Native.taskRound(handle);
    rounds = (int) Native.taskRounds(handle);
    downloadBytes = Native.taskDownloadBytes(handle);
    isResumed = Native.taskResumed(handle);
    version = Native.taskVersion(handle);
    for (int index = 0; index < Native.taskTensorCount(handle); index++) {
      TensorInfo info = TensorInfo.ofTask(handle, index);
      tensors.put(info.getName(), info);
    }
  }

  /** Its job's name; null if the client has named no job. */
  public String getJob() {
    return job.isEmpty() ? null : job;
  }

  public Kind getKind() {
    return kind;
  }

  /** From 1. For an evaluation, the round whose result is to be evaluated. */
  public int getRound() {
    return round;
  }

  public int getRounds() {
    return rounds;
  }

  public Config getConfig() {
    return new Config(calls, this);
  }

  /** In order of name. */
  public List<TensorInfo> getTensors() {
    return new ArrayList<>(tensors.values());
  }

  /** What the first fetch will move. */
  public long getDownloadBytes() {
    return downloadBytes;
  }

  /** Of the model that is offered and, after a fetch, of the one fetched. */
  public long getVersion() {
    return version;
  }

  /** Whether this run or an earlier one had left the task open in the state folder. */
  public boolean isResumed() {
    return isResumed;
  }

  /** Training on is of no use. It does not wait for a call that is under way. */
  public boolean isCancelled() {
    synchronized (calls) {
      return calls.handleOf(this) == 0 || Native.taskCancelled(handle());
    }
  }

  /** Until the round may close at its deadline. It does not wait either. */
  public long getTimeLeftMillis() {
    synchronized (calls) {
      return calls.handleOf(this) == 0 ? 0 : Native.taskTimeLeftMillis(handle());
    }
  }

  /** The weights in new buffers, without the local tensors. Tied names share their memory. */
  public Map<String, ByteBuffer> fetch(long timeoutMillis) {
    Map<String, ByteBuffer> weights = BorrowedModel.allocateAll(tensors);
    fetchInto(weights, timeoutMillis);
    return BorrowedModel.withTiedNames(weights, tensors);
  }

  public Map<String, ByteBuffer> fetch() {
    return fetch(Client.NO_TIMEOUT);
  }

  /** The same, into the app's own buffers. Frozen tensors that it leaves out are not downloaded. */
  public void fetchInto(Map<String, ? extends Buffer> weights, long timeoutMillis) {
    calls.begin();
    try (BorrowedModel model = new BorrowedModel()) {
      model.addAll(weights, tensors, true);
      Native.taskFetch(handle(), model.handle, timeoutMillis);
      version = Native.taskVersion(handle());
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public void fetchInto(Map<String, ? extends Buffer> weights) {
    fetchInto(weights, Client.NO_TIMEOUT);
  }

  /**
   * Sends the trained weights, which an evaluation may give as null, and waits for the receipt.
   * After INVALID_ARGUMENT the task is still open. After UNAVAILABLE, UNAUTHENTICATED,
   * DEADLINE_EXCEEDED or CANCELLED the SDK keeps the update, and the next call delivers it.
   */
  public Receipt submit(Map<String, ? extends Buffer> weights, Report report, long timeoutMillis) {
    calls.begin();
    try (BorrowedModel model = new BorrowedModel()) {
      long task = handle();
      if (weights != null) {
        model.addAll(weights, tensors, false);
      }
      Native.taskClearMetrics(task);
      for (Map.Entry<String, Double> metric : report.metrics.entrySet()) {
        Native.taskSetMetric(task, Native.bytes(metric.getKey()), metric.getValue());
      }
      boolean[] accepted = {false};
      long sent = weights == null ? 0 : model.handle;
      Native.taskSubmit(task, sent, report.examples, timeoutMillis, accepted);
      String reason = Native.text(Native.taskReason(task));
      return new Receipt(accepted[0], Native.taskProvisional(task), reason);
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public Receipt submit(Map<String, ? extends Buffer> weights, Report report) {
    return submit(weights, report, Client.NO_TIMEOUT);
  }

  /** Ends the task without an update. Fails if the server may already have one. */
  public void giveBack() {
    calls.begin();
    try {
      if (calls.handleOf(this) != 0) {
        Native.taskGiveBack(handle());
      }
    } finally {
      calls.end();
    }
  }

  long handle() {
    long handle = calls.handleOf(this);
    if (handle == 0) {
      throw FedpressException.tooLate("the task of round " + round + " has ended");
    }
    return handle;
  }
}
