#ifndef FEDPRESS_SERVER_TRANSPORT_HANDSHAKE_WATCH_H_
#define FEDPRESS_SERVER_TRANSPORT_HANDSHAKE_WATCH_H_

#include <functional>
#include <string>

namespace fedpress {

// Tells when a TLS handshake has failed for the client's certificate, and why. gRPC has no call for
// that, so this listens to the alerts that OpenSSL sends, on every server session of the process.
// Only one may live at a time.
class HandshakeWatch {
 public:
  // It is called on any thread, with words such as "certificate has expired".
  using Listener = std::function<void(const std::string& why)>;

  explicit HandshakeWatch(Listener listener);
  HandshakeWatch(const HandshakeWatch&) = delete;
  HandshakeWatch& operator=(const HandshakeWatch&) = delete;
  ~HandshakeWatch();
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HANDSHAKE_WATCH_H_
