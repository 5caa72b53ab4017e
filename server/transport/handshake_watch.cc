#include "server/transport/handshake_watch.h"

#include <mutex>
#include <utility>

#include <openssl/ssl.h>

#include "core/mutex.h"
#include "server/transport/new_tls_sessions.h"

namespace fedpress {
namespace {

struct Watcher {
  Mutex mutex;
  HandshakeWatch::Listener listener FEDPRESS_GUARDED_BY(mutex);
};

// Never freed, since gRPC's threads may outlive main.
Watcher& TheWatcher() {
  static auto* const watcher = new Watcher();
  return *watcher;
}

void OnTlsMessage(int is_sent, int /*version*/, int type, const void* message, size_t size,
                  SSL* session, void* /*unused*/) {
  if (type != SSL3_RT_ALERT || is_sent == 0 || size != 2 || SSL_is_server(session) == 0) return;
  const auto* alert = static_cast<const unsigned char*>(message);
  if (alert[0] != SSL3_AL_FATAL) return;
  const auto verdict = SSL_get_verify_result(session);
  // A session that only asks for a certificate goes on whatever the verdict, and may fail later.
  if (verdict != X509_V_OK && SSL_get0_peer_certificate(session) != nullptr) return;
  if (verdict == X509_V_OK && alert[1] != SSL_AD_CERTIFICATE_REQUIRED) return;
  Watcher& watcher = TheWatcher();
  const MutexLock lock(watcher.mutex);
  if (watcher.listener)
    watcher.listener(verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                          : "no certificate");
}

void WatchSession(SSL* session) { SSL_set_msg_callback(session, OnTlsMessage); }
void WatchSessionsOf(SSL_CTX* context) { SSL_CTX_set_msg_callback(context, OnTlsMessage); }

void SetListener(HandshakeWatch::Listener listener) {
  Watcher& watcher = TheWatcher();
  const MutexLock lock(watcher.mutex);
  watcher.listener = std::move(listener);
}

}  // namespace

HandshakeWatch::HandshakeWatch(Listener listener) {
  static std::once_flag once;
  std::call_once(once, SetNewTlsSessions<WatchSession, WatchSessionsOf>);
  SetListener(std::move(listener));
}

HandshakeWatch::~HandshakeWatch() { SetListener(nullptr); }

}  // namespace fedpress
