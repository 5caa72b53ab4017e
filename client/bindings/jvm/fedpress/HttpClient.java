package fedpress;

import java.io.IOException;

/** An HTTP stack of the app's own, such as OkHttp or Cronet. It only moves bytes. */
public interface HttpClient {
  /**
   * Starts a call, and ends it then or later, on any thread. Two threads may call this at once. It
   * must verify the server's certificate, and should follow no redirect. Throwing fails the call.
   */
  void start(HttpCall call) throws IOException;
}
