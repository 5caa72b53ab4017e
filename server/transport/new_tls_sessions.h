// Reaches the TLS sessions that gRPC makes and does not show.

#ifndef FEDPRESS_SERVER_TRANSPORT_NEW_TLS_SESSIONS_H_
#define FEDPRESS_SERVER_TRANSPORT_NEW_TLS_SESSIONS_H_

#include <openssl/ssl.h>

namespace fedpress {

// Has OpenSSL call one of the two functions, which must make the same setting, on each session or
// each context that is made from now on. From 3.2 on it tells of a session while that is too
// incomplete to be set, so the setting then comes from the context.
template <auto kSetSession, auto kSetContext>
void SetNewTlsSessions() {
  if (OpenSSL_version_num() < 0x30200000) {
    const auto on_new = [](void* session, void*, CRYPTO_EX_DATA*, int, auto, void*) {
      kSetSession(static_cast<SSL*>(session));
    };
    SSL_get_ex_new_index(0, nullptr, on_new, nullptr, nullptr);
  } else {
    const auto on_new = [](void* context, void*, CRYPTO_EX_DATA*, int, auto, void*) {
      kSetContext(static_cast<SSL_CTX*>(context));
    };
    SSL_CTX_get_ex_new_index(0, nullptr, on_new, nullptr, nullptr);
  }
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_NEW_TLS_SESSIONS_H_
