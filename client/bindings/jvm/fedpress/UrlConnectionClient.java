package fedpress;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.URI;
import java.net.URL;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManagerFactory;

/**
 * The default HTTP client. Each call has a thread of its own, so that the SDK can stop waiting for
 * it at any moment, and none is left while the client is idle.
 */
final class UrlConnectionClient implements HttpClient {
  private static final int SEND_BUFFER_BYTES = 16 << 10;

  private final SSLSocketFactory sockets; // Null for the platform's own authorities.
  private final Proxy proxy; // Null for the platform's own settings.

  UrlConnectionClient(long options) {
    if (Native.optionsServerName(options).length > 0) {
      throw FedpressException.invalid(
          "server_name: HttpURLConnection verifies only the URL's host; dial that name, or give"
              + " the client an httpClient");
    }
    byte[] authorities = Native.optionsCa(options);
    sockets = authorities.length == 0 ? null : trusting(authorities);
    String proxyUrl = Native.text(Native.optionsProxy(options));
    proxy = proxyUrl.isEmpty() ? null : proxyAt(proxyUrl);
  }

  private static SSLSocketFactory trusting(byte[] pem) {
    try {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      CertificateFactory reader = CertificateFactory.getInstance("X.509");
      for (Certificate authority : reader.generateCertificates(new ByteArrayInputStream(pem))) {
        store.setCertificateEntry("ca" + store.size(), authority);
      }
      TrustManagerFactory trust =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      trust.init(store);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, trust.getTrustManagers(), null);
      return context.getSocketFactory();
    } catch (GeneralSecurityException | IOException e) {
      throw new FedpressException(FedpressException.Code.INVALID_ARGUMENT, "ca: " + e, e);
    }
  }

  private static Proxy proxyAt(String url) {
    if (url.contains("@")) {
      throw FedpressException.invalid(
          "proxy: HttpURLConnection takes no password here; give the client an httpClient");
    }
    URI address = URI.create(url);
    return new Proxy(
        Proxy.Type.HTTP, InetSocketAddress.createUnresolved(address.getHost(), address.getPort()));
  }

  @Override
  public void start(final HttpCall call) throws IOException {
    final HttpURLConnection connection = prepare(call);
    final CountDownLatch answered = new CountDownLatch(1);
    call.onCancel(
        new Runnable() {
          @Override
          public void run() {
            disconnectUnless(new CountDownLatch(1), 0, connection);
          }
        });
    if (call.getBody().length > SEND_BUFFER_BYTES) { // Its own timeouts leave writing out.
      disconnectUnless(answered, call.getTimeoutMillis(), connection);
    }
    new Daemon() {
      @Override
      public void run() {
        try {
          perform(call, connection);
          call.finish();
        } catch (IOException | RuntimeException | Error e) {
          connection.disconnect();
          call.fail(e);
        } finally {
          answered.countDown();
        }
      }
    }.start();
  }

  // On another thread, since disconnecting may block until a read returns.
  private static void disconnectUnless(
      final CountDownLatch answered, final long millis, final HttpURLConnection connection) {
    new Daemon() {
      @Override
      public void run() {
        try {
          if (!answered.await(millis, TimeUnit.MILLISECONDS)) {
            connection.disconnect();
          }
        } catch (InterruptedException e) {
          connection.disconnect();
        }
      }
    }.start();
  }

  private HttpURLConnection prepare(HttpCall call) throws IOException {
    URL url = URI.create(call.getUrl()).toURL();
    HttpURLConnection connection =
        (HttpURLConnection) (proxy == null ? url.openConnection() : url.openConnection(proxy));
    if (sockets != null && connection instanceof HttpsURLConnection) {
      ((HttpsURLConnection) connection).setSSLSocketFactory(sockets);
    }
    int timeoutMillis = (int) Math.min(call.getTimeoutMillis(), Integer.MAX_VALUE);
    connection.setConnectTimeout(timeoutMillis);
    connection.setReadTimeout(timeoutMillis);
    connection.setInstanceFollowRedirects(false);
    connection.setRequestMethod(call.getMethod());
    connection.setRequestProperty("Accept", "*/*");
    connection.setRequestProperty("Accept-Encoding", "identity");
    for (Map.Entry<String, String> header : call.getHeaders().entrySet()) {
      connection.setRequestProperty(header.getKey(), header.getValue());
    }
    return connection;
  }

  // The body is not streamed, since HttpURLConnection would then hide a 401's headers.
  private static void perform(HttpCall call, HttpURLConnection connection) throws IOException {
    boolean hasBody = call.getMethod().equals("POST");
    connection.setDoOutput(hasBody);
    connection.connect();
    if (call.isCancelled()) {
      throw new IOException("cancelled"); // There was nothing to disconnect at the time.
    }
    if (hasBody) {
      try (OutputStream out = connection.getOutputStream()) {
        out.write(call.getBody());
      }
    }
    int status = connection.getResponseCode();
    call.setHead(status, connection.getHeaderFields());
    try (InputStream in =
        status < 400 ? connection.getInputStream() : connection.getErrorStream()) {
      byte[] block = new byte[1 << 16];
      long received = 0;
      for (int size = in == null ? -1 : in.read(block); size >= 0; size = in.read(block)) {
        received += size;
        if (!call.addBody(block, 0, size)) {
          throw new IOException("the SDK wants no more of the response");
        }
      }
      // The JDK takes a connection that ends early for the end of the body.
      if (in != null && received < connection.getContentLength()) {
        throw new IOException("the response is cut short");
      }
    }
  }

  private static class Daemon extends Thread {
    Daemon() {
      super("fedpress-http");
      setDaemon(true);
    }
  }
}
