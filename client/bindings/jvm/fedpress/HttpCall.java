package fedpress;

import static fedpress.Native.bytes;
import static fedpress.Native.text;

import java.security.cert.CertificateException;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import javax.net.ssl.SSLPeerUnverifiedException;

/** One request, and the place for its response. Thread-safe. */
public final class HttpCall {
  private static final Map<Long, HttpCall> OPEN = new ConcurrentHashMap<>();

  private final String method;
  private final String url;
  private final Map<String, String> headers = new LinkedHashMap<>();
  private final byte[] body;
  private final long timeoutMillis;

  private long handle; // 0 once the call has ended.
  private boolean isCancelled;
  private Runnable abort;

  HttpCall(long handle) {
    this.handle = handle;
    method = text(Native.httpMethod(handle));
    url = text(Native.httpUrl(handle));
    byte[][] name = {null};
    byte[][] value = {null};
    for (int index = 0; Native.httpHeader(handle, index, name, value); index++) {
      headers.put(text(name[0]), text(value[0]));
    }
    body = Native.httpBody(handle);
    timeoutMillis = Native.httpTimeoutMillis(handle);
    OPEN.put(handle, this);
    Native.httpWatchForCancel(handle);
  }

  /** "GET" or "POST". */
  public String getMethod() {
    return method;
  }

  public String getUrl() {
    return url;
  }

  /** Without Host and Content-Length. */
  public Map<String, String> getHeaders() {
    return Collections.unmodifiableMap(headers);
  }

  public byte[] getBody() {
    return body;
  }

  /** Fail the call once no byte has moved for this long. */
  public long getTimeoutMillis() {
    return timeoutMillis;
  }

  /** The response's start, whatever its status. */
  public synchronized void setHead(int status, Map<String, List<String>> headers) {
    if (handle == 0) {
      return;
    }
    for (Map.Entry<String, List<String>> header : headers.entrySet()) {
      if (header.getKey() == null) {
        continue; // HttpURLConnection lists the status line so.
      }
      for (String value : header.getValue()) {
        Native.httpAddHeader(handle, bytes(header.getKey()), bytes(value));
      }
    }
    Native.httpSetStatus(handle, status);
  }

  /** The next part of its body. Returns false once the SDK wants no more. */
  public synchronized boolean addBody(byte[] bytes, int offset, int length) {
    return handle != 0
        && Native.httpAddBody(handle, Arrays.copyOfRange(bytes, offset, offset + length));
  }

  /** A whole response has come. Every call needs this or fail(); only the first counts. */
  public void finish() {
    end(0, "");
  }

  /** No whole response has come. The SDK tries again, unless it has never accepted the server. */
  public void fail(Throwable failure) {
    FedpressException.Code code = FedpressException.Code.UNAVAILABLE;
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      if (cause instanceof CertificateException || cause instanceof SSLPeerUnverifiedException) {
        code = FedpressException.Code.UNAUTHENTICATED;
      }
    }
    end(code.ordinal() + 1, failure.toString().replace('\0', ' '));
  }

  /** The SDK has stopped waiting, and ignores whatever else comes. */
  public synchronized boolean isCancelled() {
    return isCancelled;
  }

  /** Runs the argument when that happens, or at once if it has. It must not block. */
  public void onCancel(Runnable abort) {
    synchronized (this) {
      if (!isCancelled) {
        this.abort = abort;
        return;
      }
    }
    abort.run();
  }

  static void abort(long handle) {
    HttpCall call = OPEN.get(handle);
    if (call == null) {
      return;
    }
    Runnable abort;
    synchronized (call) {
      call.isCancelled = true;
      abort = call.abort;
    }
    if (abort != null) {
      abort.run();
    }
  }

  // Finishing waits for an abort that is under way, and so must not hold the monitor.
  private void end(int code, String message) {
    long ended;
    synchronized (this) {
      ended = handle;
      handle = 0;
    }
    if (ended != 0) {
      OPEN.remove(ended);
      Native.httpFinish(ended, code, bytes(message));
    }
  }
}
