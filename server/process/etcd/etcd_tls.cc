#include "server/process/etcd/etcd_tls.h"

#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "core/errors.h"
#include "core/pem.h"
#include "core/text.h"
#include "server/auth/certificates.h"

namespace fedpress {
namespace {

// One handshake with a member, and what it showed.
class Handshake {
 public:
  Handshake(const Address& member, const EtcdTls& tls)
      : member_(member), own_chain_(ParseCertificates(tls.certificate)) {
    SSL_CTX_set_cert_store(context_.get(), StoreOf(tls.authorities).release());
    session_.reset(SSL_new(context_.get()));
    SSL* ssl = session_.get();
    SSL_set1_host(ssl, member.host.c_str());
    if (!IsIpAddress(member.host)) SSL_set_tlsext_host_name(ssl, member.host.c_str());
    for (const Certificate& certificate : own_chain_) {
      certificate == own_chain_[0] ? SSL_use_certificate(ssl, certificate.get())
                                   : SSL_add1_chain_cert(ssl, certificate.get());
    }
    if (!own_chain_.empty()) SSL_use_PrivateKey(ssl, ParseKey(tls.key).get());
    BIO* socket = BIO_new_connect(member.ToString().c_str());
    BIO_set_nbio(socket, 1);
    SSL_set_bio(ssl, socket, socket);
    SSL_set_connect_state(ssl);
  }

  // It reads, since in TLS 1.3 a server judges its client only after the handshake.
  void Run() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    for (char byte = 0; std::chrono::steady_clock::now() < deadline;
         std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      ERR_clear_error();
      const int error = SSL_get_error(session_.get(), SSL_read(session_.get(), &byte, 1));
      if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ||
          error == SSL_ERROR_WANT_CONNECT)
        continue;
      has_failed_ = error != SSL_ERROR_NONE;
      const char* reason = ERR_reason_error_string(ERR_peek_error());
      reason_ = reason != nullptr ? reason : "it hangs up";
      break;
    }
    ERR_clear_error();
  }

  X509* members_certificate() const {
    return sk_X509_value(SSL_get_peer_cert_chain(session_.get()), 0);
  }

  std::optional<std::string> Fault() const {
    if (members_certificate() == nullptr) {
      if (!has_failed_ || BIO_number_written(SSL_get_wbio(session_.get())) == 0)
        return std::nullopt;
      return fmt::format("it does not speak TLS, which cluster.etcd_ca asks for ({})", reason_);
    }
    if (SSL_get_verify_result(session_.get()) != X509_V_OK) return BlameMember();
    return has_failed_ ? std::optional(BlameThisServer()) : std::nullopt;
  }

 private:
  std::string BlameMember() const {
    const X509& certificate = *members_certificate();
    if (const Status valid = CheckPeriod(certificate, "its"); !valid.ok()) return valid.message();
    const auto verdict = SSL_get_verify_result(session_.get());
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
      return fmt::format("its certificate is not valid for {}, but for {}", member_.host,
                         Quoted(Joined(HostsOf(certificate))));
    }
    return fmt::format("cluster.etcd_ca does not vouch for its certificate, which is from {}: {}",
                       NameText(X509_get_issuer_name(&certificate)),
                       X509_verify_cert_error_string(verdict));
  }

  // This leaves out the TLS alert, which a reset may overtake, so that one fault has one message.
  std::string BlameThisServer() const {
    if (own_chain_.empty())
      return "it wants a client's certificate; set cluster.etcd_certificate and cluster.etcd_key";
    for (const Certificate& certificate : own_chain_) {
      if (const Status valid = CheckPeriod(*certificate, "this server's"); !valid.ok())
        return "cluster.etcd_certificate: " + valid.message();
    }
    return fmt::format("it refuses cluster.etcd_certificate, which is from {}",
                       NameText(X509_get_issuer_name(own_chain_.back().get())));
  }

  const Address member_;
  const std::vector<Certificate> own_chain_;
  const std::unique_ptr<SSL_CTX, OpenSslDeleter<SSL_CTX_free>> context_{
      SSL_CTX_new(TLS_client_method())};
  std::unique_ptr<SSL, OpenSslDeleter<SSL_free>> session_;
  bool has_failed_ = false;
  std::string reason_;
};

}  // namespace

Result<EtcdTls> EtcdTls::Read(const ClusterConfig& config) {
  if (!config.etcd_ca) return EtcdTls();
  ASSIGN_OR_RETURN(const std::string authorities,
                   Within(ReadCertificates(*config.etcd_ca), "cluster.etcd_ca"));
  if (!config.etcd_key) return EtcdTls{authorities};
  ASSIGN_OR_RETURN(const Identity own,
                   Within(Identity::Read(config.etcd_certificate.value(), *config.etcd_key),
                          "cluster.etcd_certificate"));
  return EtcdTls{authorities, own.certificate, own.key};
}

std::optional<std::string> DiagnoseEtcdTls(const Address& member, const EtcdTls& tls) {
  Handshake handshake(member, tls);
  handshake.Run();
  if (!tls.authorities.empty()) return handshake.Fault();
  if (handshake.members_certificate() == nullptr) return std::nullopt;
  return "it wants TLS; set cluster.etcd_ca";
}

}  // namespace fedpress
