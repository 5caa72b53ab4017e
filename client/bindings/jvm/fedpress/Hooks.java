package fedpress;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * One client's callbacks. Native code knows them by a number, and no exception may reach it. Those
 * written in Kotlin can throw any.
 */
final class Hooks {
  private static final Map<Long, Hooks> ALL = new ConcurrentHashMap<>();
  private static final AtomicInteger LAST_ID = new AtomicInteger();

  final long id = LAST_ID.incrementAndGet();
  private final Calls calls;
  private final HttpClient http;
  private final ClientOptions.Signer signer;
  private final ClientOptions.IdTokenSource idToken;
  private final ClientOptions.LogListener log;
  private final ClientOptions.ProgressListener progress;

  Hooks(ClientOptions options, HttpClient http, Calls calls) {
    this.calls = calls;
    this.http = http;
    signer = options.signer;
    idToken = options.idToken;
    log = options.log;
    progress = options.progress;
    ALL.put(id, this);
  }

  static Hooks of(long id) {
    return ALL.get(id);
  }

  /** Call once the C client is gone. */
  void release() {
    ALL.remove(id);
  }

  void log(boolean isWarning, String message) {
    try {
      if (log != null) {
        log.onLog(isWarning, message);
      }
    } catch (Throwable e) {
      calls.abortWith(e);
    }
  }

  void progress(boolean isUpload, long bytesDone, long bytesTotal) {
    try {
      if (progress != null) {
        progress.onProgress(isUpload, bytesDone, bytesTotal);
      }
    } catch (Throwable e) {
      calls.abortWith(e);
    }
  }

  /** Null if it cannot sign. */
  byte[] sign(byte[] message) {
    try {
      return signer.sign(message);
    } catch (Throwable e) {
      calls.noteCause(e);
      return null;
    }
  }

  /** Null if the app has none. */
  byte[] idToken() {
    try {
      return Native.bytes(idToken.getIdToken());
    } catch (Throwable e) {
      calls.noteCause(e);
      return null;
    }
  }

  void request(HttpCall call) {
    try {
      http.start(call);
    } catch (Throwable e) {
      call.fail(e);
    }
  }
}
