// TLS straight on a socket that does not block. Asio's TLS stream keeps four buffers of 17 kB for
// each connection, which alone is more than a waiting client may cost; this keeps none while idle.

#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_TLS_SOCKET_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_TLS_SOCKET_H_

#include <memory>
#include <string>

#include <openssl/ssl.h>

#include "core/mutex.h"
#include "core/pem.h"
#include "server/auth/authenticator.h"

namespace fedpress {

using TlsSession = std::unique_ptr<SSL, OpenSslDeleter<SSL_free>>;

// The door's certificate, which can change while it runs. Thread-safe.
//
// It asks for a client's certificate and takes any or none, since proxies, caches and browsers have
// none. The handshake proves only that the client has its key; each call then judges it.
class LiveTlsContext {
 public:
  // Must succeed once before the first session. Connections keep what they began with.
  Status Replace(const Authenticator::Material& material);

  TlsSession NewSession() const;

 private:
  using Context = std::unique_ptr<SSL_CTX, OpenSslDeleter<SSL_CTX_free>>;

  mutable Mutex mutex_;
  Context context_ FEDPRESS_GUARDED_BY(mutex_);
};

// One attempt at moving bytes.
struct Io {
  enum class Outcome : uint8_t { kDone, kAwaitReadable, kAwaitWritable, kClosed };

  Outcome outcome = Outcome::kClosed;
  size_t bytes = 0;
};

// Plain until StartTls. It does not own the descriptor. Its thread must not take SIGPIPE.
class TlsSocket {
 public:
  explicit TlsSocket(int descriptor) : descriptor_(descriptor) {}

  void StartTls(TlsSession session);
  Io ShakeHands();

  Io Peek(MutableBytes target) const;  // Only before StartTls.
  Io Read(MutableBytes target);
  Io Write(ByteView bytes);  // If it has to wait, repeat it with the same bytes.

  // Tells the peer that nothing more comes. What the peer still sends is then read as it is.
  void EndWriting();

  std::string PeerChain() const;
  bool is_resumed() const { return session_ != nullptr && SSL_session_reused(session_.get()) == 1; }

 private:
  Io OutcomeOfTls(int result, size_t bytes) const;

  const int descriptor_;
  TlsSession session_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_TLS_SOCKET_H_
