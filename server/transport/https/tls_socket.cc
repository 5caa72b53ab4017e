#include "server/transport/https/tls_socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>
#include <vector>

#include <openssl/err.h>

#include "core/crypto.h"
#include "core/errors.h"

namespace fedpress {
namespace {

Io OutcomeOfSocket(ssize_t count, Io::Outcome if_busy) {
  if (count > 0) return {Io::Outcome::kDone, static_cast<size_t>(count)};
  return {count < 0 && (errno == EAGAIN || errno == EINTR) ? if_busy : Io::Outcome::kClosed};
}

}  // namespace

Status LiveTlsContext::Replace(const Authenticator::Material& material) {
  constexpr int kMostCertificateBytes = 16 << 10;
  constexpr std::string_view kSessionContext = "fedpress";
  Context fresh(SSL_CTX_new(TLS_server_method()));
  SSL_CTX* context = fresh.get();
  ExpectOfCrypto(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(
      context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_read_ahead(context, 1);
  // Sessions resume by ticket, which costs the server no memory.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 1);
  SSL_CTX_set_session_id_context(context, As<uint8_t>(AsBytes(kSessionContext)).data(),
                                 kSessionContext.size());

  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_cert_verify_callback(context, [](X509_STORE_CTX*, void*) { return 1; }, nullptr);
  SSL_CTX_set_max_cert_list(context, kMostCertificateBytes);
  // With these names, a browser does not ask its user about unrelated certificates.
  for (const Certificate& authority : ParseCertificates(material.authorities))
    SSL_CTX_add_client_CA(context, authority.get());

  const std::vector<Certificate> chain = ParseCertificates(material.server.certificate);
  bool is_usable = SSL_CTX_use_certificate(context, chain.at(0).get()) == 1 &&
                   SSL_CTX_use_PrivateKey(context, ParseKey(material.server.key).get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i)
    is_usable = is_usable && SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  if (!is_usable)
    return InvalidArgument("HTTPS cannot use the server's certificate: {}",
                           reason != nullptr ? reason : "");
  const MutexLock lock(mutex_);
  context_ = std::move(fresh);
  return {};
}

TlsSession LiveTlsContext::NewSession() const {
  const MutexLock lock(mutex_);
  TlsSession session(SSL_new(context_.get()));
  ExpectOfCrypto(session != nullptr);
  return session;
}

void TlsSocket::StartTls(TlsSession session) {
  session_ = std::move(session);
  ExpectOfCrypto(SSL_set_fd(session_.get(), descriptor_) == 1);
}

// One connection's errors must not stay in the thread's queue, where the next would find them.
Io TlsSocket::OutcomeOfTls(int result, size_t bytes) const {
  if (result == 1) return {Io::Outcome::kDone, bytes};
  const int error = SSL_get_error(session_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return {Io::Outcome::kAwaitReadable};
  if (error == SSL_ERROR_WANT_WRITE) return {Io::Outcome::kAwaitWritable};
  ERR_clear_error();
  return {Io::Outcome::kClosed};
}

Io TlsSocket::ShakeHands() { return OutcomeOfTls(SSL_accept(session_.get()), 0); }

Io TlsSocket::Peek(MutableBytes target) const {
  return OutcomeOfSocket(::recv(descriptor_, target.data(), target.size(), MSG_PEEK),
                         Io::Outcome::kAwaitReadable);
}

Io TlsSocket::Read(MutableBytes target) {
  if (session_ == nullptr)
    return OutcomeOfSocket(::recv(descriptor_, target.data(), target.size(), 0),
                           Io::Outcome::kAwaitReadable);
  size_t count = 0;
  const int result = SSL_read_ex(session_.get(), target.data(), target.size(), &count);
  return OutcomeOfTls(result, count);
}

Io TlsSocket::Write(ByteView bytes) {
  if (session_ == nullptr)
    return OutcomeOfSocket(::send(descriptor_, bytes.data(), bytes.size(), 0),
                           Io::Outcome::kAwaitWritable);
  size_t count = 0;
  const int result = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count);
  return OutcomeOfTls(result, count);
}

void TlsSocket::EndWriting() {
  if (const TlsSession session = std::move(session_)) SSL_shutdown(session.get());
  ERR_clear_error();
  ::shutdown(descriptor_, SHUT_WR);
}

std::string TlsSocket::PeerChain() const {
  const X509* own = session_ != nullptr ? SSL_get0_peer_certificate(session_.get()) : nullptr;
  if (own == nullptr) return "";
  std::string pem = ToPem(*own);
  const STACK_OF(X509)* rest = SSL_get_peer_cert_chain(session_.get());
  for (int i = 0; i < sk_X509_num(rest); ++i) pem += ToPem(*sk_X509_value(rest, i));
  return pem;
}

}  // namespace fedpress
