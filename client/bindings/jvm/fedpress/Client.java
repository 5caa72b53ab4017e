package fedpress;

import java.io.Closeable;
import java.nio.ByteBuffer;
import java.util.Iterator;
import java.util.Map;
import java.util.NoSuchElementException;

/**
 * One device's part in a job. The app owns the loop and the training; the SDK owns the connection,
 * retries, codecs and residuals.
 *
 * <pre>
 * try (Client client = new Client(ClientOptions.fromFile(credentials).stateDir(folder))) {
 *   for (Task task : client) {
 *     Map&lt;String, ByteBuffer&gt; weights = task.fetch();
 *     train(weights, task.getConfig());
 *     task.submit(weights, new Report(600));
 *   }
 * }
 * </pre>
 *
 * <p>Calls block, and take turns if several threads make them. {@link #cancel}, {@link #interrupt}
 * and {@link #close} end the one under way; Thread.interrupt does not. A call whose timeout passes
 * fails with DEADLINE_EXCEEDED, and making it again continues its transfer.
 */
public final class Client implements Closeable, Iterable<Task> {
  public static final long NO_TIMEOUT = -1;

  private final Calls calls = new Calls();
  private final Hooks hooks;

  /** Checks the options and opens the state folder. The first check-in connects. */
  public Client(ClientOptions options) {
    long made = options.readCredentials();
    long[] client = {0};
    try {
      options.applyTo(made);
      HttpClient http = options.http != null ? options.http : new UrlConnectionClient(made);
      hooks = new Hooks(options, http, calls);
      try {
        Native.optionsSetHooks(made, hooks.id, options.signer != null, options.idToken != null);
        Native.clientNew(made, client);
      } finally {
        if (client[0] == 0) {
          hooks.release();
        }
      }
    } finally {
      Native.optionsFree(made);
    }
    calls.open(client[0]);
    if (calls.hasListenerThrown()) {
      close(); // That throws it.
    }
  }

  /** Waits for work, and gives null once the job is finished. An open task is given back. */
  public Task nextTask(long timeoutMillis) {
    long client = calls.begin();
    try {
      long[] task = {0};
      Native.clientNextTask(client, timeoutMillis, task);
      return calls.replaceTask(task[0]);
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public Task nextTask() {
    return nextTask(NO_TIMEOUT);
  }

  /** Asks once, for apps that may not stay running. */
  public CheckInResult checkIn(long timeoutMillis) {
    long client = calls.begin();
    try {
      long[] task = {0};
      long[] comeBack = {0};
      Native.clientCheckIn(client, timeoutMillis, task, comeBack);
      return new CheckInResult(calls.replaceTask(task[0]), comeBack[0]);
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public CheckInResult checkIn() {
    return checkIn(NO_TIMEOUT);
  }

  /** Gives what nextTask() does, until the job is finished. */
  @Override
  public Iterator<Task> iterator() {
    return new Iterator<Task>() {
      private Task ahead;

      @Override
      public boolean hasNext() {
        if (ahead == null) {
          ahead = nextTask();
        }
        return ahead != null;
      }

      @Override
      public Task next() {
        if (!hasNext()) {
          throw new NoSuchElementException("the job is finished");
        }
        Task task = ahead;
        ahead = null;
        return task;
      }

      @Override
      public void remove() {
        throw new UnsupportedOperationException();
      }
    };
  }

  /**
   * Asks for the published model of a job, or with null of the client's own. It needs no task, and
   * works once the job is finished too. It fails with NOT_FOUND if there is none, and with
   * UNAUTHENTICATED if its signature does not hold.
   */
  public PublishedModel findModel(String job, long timeoutMillis) {
    String asked = job == null ? "" : job;
    long client = calls.begin();
    try {
      long[] found = {0};
      Native.clientFindModel(client, Native.bytes(asked), timeoutMillis, found);
      calls.replacePublished(asked, found[0]);
      return new PublishedModel(calls, asked, found[0]);
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public PublishedModel findModel() {
    return findModel(null, NO_TIMEOUT);
  }

  /** Finds the published model of the client's own job, and fetches it. */
  public Map<String, ByteBuffer> fetchModel(long timeoutMillis) {
    long began = System.nanoTime();
    PublishedModel found = findModel(null, timeoutMillis);
    long spent = (System.nanoTime() - began) / 1_000_000;
    return found.fetch(timeoutMillis < 0 ? NO_TIMEOUT : Math.max(0, timeoutMillis - spent));
  }

  public Map<String, ByteBuffer> fetchModel() {
    return fetchModel(NO_TIMEOUT);
  }

  /** The update that the next check-in will deliver first, or null. It asks no server. */
  public PendingUpdate getPending() {
    long client = calls.begin();
    try {
      long[] round = {0};
      long[] bytes = {0};
      boolean[] provisional = {false};
      boolean isPending = Native.clientPending(client, round, bytes, provisional);
      return isPending ? new PendingUpdate((int) round[0], bytes[0], provisional[0]) : null;
    } finally {
      calls.end();
    }
  }

  /** Drops that update, and gives its task back. It needs no connection. */
  public void discardPending() {
    long client = calls.begin();
    try {
      Native.clientDiscardPending(client);
    } finally {
      calls.end();
    }
  }

  /** Names the model that the client holds whole; 0 if it holds none. Versions have no order. */
  public long getHeldVersion() {
    long client = calls.begin();
    try {
      return Native.clientHeldVersion(client);
    } finally {
      calls.end();
    }
  }

  /** Makes the call under way, and every later one, fail with CANCELLED. */
  public void cancel() {
    calls.cancel();
  }

  /** Makes only the call under way fail with CANCELLED. Making it again continues it. */
  public void interrupt() {
    calls.interrupt();
  }

  /** Ends the call under way, and lets go of the state folder, which keeps an open task. */
  @Override
  public void close() {
    calls.close(hooks);
  }
}
