package fedpress;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Owns the handles of a C client, its task and its published models, so that no use from Java can
 * crash the process. A call that waits holds {@code turn}, and a quick one this object's monitor.
 * The first two handles are changed only with both.
 */
final class Calls {
  private final ReentrantLock turn = new ReentrantLock();
  private final Map<String, Long> published = new HashMap<>(); // By the job that was asked for.
  private long client;
  private long task;
  private Task owner;
  private Throwable thrownByListener;
  private volatile Throwable cause;

  /** Waits for this thread's turn, until end(). Returns the client. */
  long begin() {
    refuseReentry();
    turn.lock();
    if (client == 0) {
      turn.unlock();
      throw FedpressException.tooLate("the client is closed");
    }
    return client;
  }

  /** Throws what a listener has thrown meanwhile, in place of the call's own outcome. */
  void end() {
    final Throwable thrown = thrownByListener;
    thrownByListener = null;
    cause = null;
    turn.unlock();
    if (thrown != null) {
      Calls.<RuntimeException>throwAsItIs(thrown);
    }
  }

  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void throwAsItIs(Throwable thrown) throws T {
    throw (T) thrown;
  }

  private void refuseReentry() {
    if (turn.isHeldByCurrentThread()) {
      throw FedpressException.tooLate("a callback may only cancel or interrupt its client");
    }
  }

  /** Only from a listener, which runs on the thread that has the turn. */
  void abortWith(Throwable thrown) {
    if (thrownByListener == null) {
      thrownByListener = thrown;
    }
    interrupt();
  }

  void noteCause(Throwable hooksFailure) {
    cause = hooksFailure;
  }

  /** The same failure, with the exception of the signer or the sign-in that has led to it. */
  FedpressException explain(FedpressException failure) {
    if (cause == null || failure.getCode() != FedpressException.Code.UNAUTHENTICATED) {
      return failure;
    }
    return new FedpressException(failure.getCode(), failure.getMessage(), cause);
  }

  boolean hasListenerThrown() {
    return thrownByListener != null;
  }

  synchronized void open(long client) {
    this.client = client;
  }

  /** The task's handle, or 0 once the client has moved on. Needs the turn or the monitor. */
  long handleOf(Task asking) {
    return asking == owner ? task : 0;
  }

  /** Frees the last task, and wraps the next unless that is 0. Needs the turn. */
  Task replaceTask(long next) {
    long last = task;
    synchronized (this) {
      task = next;
      owner = next == 0 ? null : new Task(this, next);
    }
    Native.taskFree(last);
    return owner;
  }

  /** Needs the turn, as does the next. */
  long publishedOf(String job) {
    return published.get(job);
  }

  void replacePublished(String job, long next) {
    Long last = published.put(job, next);
    Native.publishedFree(last == null ? 0 : last);
  }

  synchronized void cancel() {
    Native.clientCancel(client);
  }

  synchronized void interrupt() {
    Native.clientInterrupt(client);
  }

  void close(Hooks hooks) {
    refuseReentry();
    if (!turn.tryLock()) { // Cancelling would also keep an idle client from giving its task back.
      cancel();
      turn.lock();
    }
    try {
      replaceTask(0);
      for (long handle : published.values()) {
        Native.publishedFree(handle);
      }
      published.clear();
      long last = client;
      open(0);
      Native.clientFree(last);
      hooks.release();
    } finally {
      end();
    }
  }
}
