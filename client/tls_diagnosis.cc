#include "client/tls_diagnosis.h"

#include <algorithm>
#include <csignal>
#include <future>

#include <openssl/err.h>
#include <openssl/http.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "client/credentials.h"
#include "core/address.h"
#include "core/errors.h"
#include "core/pem.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

constexpr int kPatienceSeconds = 3;
constexpr int kNapMs = 20;

// One handshake, and what it showed of the server.
class Probe {
 public:
  explicit Probe(const ClientOptions& options)
      : options_(options),
        server_(*Address::Parse(options.server)),
        host_(options.server_name.empty() ? server_.host : options.server_name),
        own_chain_(ParseCertificates(options.insecure ? "" : options.certificate)) {}

  Status Run() {
    Bio socket = Connect();
    if (!socket) return {};
    const bool succeeded = ShakeHands(std::move(socket));
    if (options_.insecure) {
      return server_certificate_
                 ? Unauthenticated(
                       "the server at {} wants TLS; `fedpress enroll` makes credentials for it",
                       options_.server)
                 : Status();
    }
    if (succeeded) return {};
    if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER) {
      return Unauthenticated(
          "the server at {} does not speak TLS; does it run with insecure = true?",
          options_.server);
    }
    if (!server_certificate_) return {};
    was_hung_up_on_ = verdict_ == X509_V_OK;
    return was_hung_up_on_ ? BlameClient() : BlameServer();
  }

  // The server proved who it is, and then did not let the client in.
  bool was_hung_up_on() const { return was_hung_up_on_; }

 private:
  Bio Connect() const {
    const std::optional<Proxy> proxy =
        options_.proxy.empty() ? std::nullopt : std::optional(*Proxy::Parse(options_.proxy));
    Bio socket(BIO_new_connect((proxy ? proxy->address : server_).ToString().c_str()));
    if (BIO_do_connect_retry(socket.get(), kPatienceSeconds, kNapMs) != 1) return nullptr;
    const bool is_through =
        !proxy || OSSL_HTTP_proxy_connect(
                      socket.get(), server_.host.c_str(), std::to_string(server_.port).c_str(),
                      proxy->user.empty() ? nullptr : proxy->user.c_str(), proxy->password.c_str(),
                      kPatienceSeconds, nullptr, nullptr) == 1;
    return is_through ? std::move(socket) : nullptr;
  }

  bool ShakeHands(Bio socket) {
    const std::unique_ptr<SSL_CTX, OpenSslDeleter<SSL_CTX_free>> context(
        SSL_CTX_new(TLS_client_method()));
    // In TLS 1.3 a handshake succeeds before the server has judged the client.
    SSL_CTX_set_max_proto_version(context.get(), TLS1_2_VERSION);
    SSL_CTX_set_cert_store(context.get(), StoreOf(options_.ca).release());
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_cert_verify_callback(context.get(), Verify, this);
    session_.reset(SSL_new(context.get()));
    SSL* ssl = session_.get();
    SSL_set1_host(ssl, host_.c_str());
    if (!IsIpAddress(host_)) SSL_set_tlsext_host_name(ssl, host_.c_str());
    for (const Certificate& certificate : own_chain_) {
      certificate == own_chain_[0] ? SSL_use_certificate(ssl, certificate.get())
                                   : SSL_add1_chain_cert(ssl, certificate.get());
    }
    if (!own_chain_.empty()) SSL_use_PrivateKey(ssl, ParseKey(options_.key).get());
    BIO* transport = socket.release();
    SSL_set_bio(ssl, transport, transport);

    const std::time_t deadline = std::time(nullptr) + kPatienceSeconds;
    ERR_clear_error();
    int outcome = SSL_connect(ssl);
    while (outcome < 0 && SSL_get_error(ssl, outcome) == SSL_ERROR_WANT_READ &&
           BIO_wait(transport, deadline, kNapMs) == 1) {
      outcome = SSL_connect(ssl);
    }
    return outcome == 1;
  }

  static int Verify(X509_STORE_CTX* chain, void* self) {
    auto& probe = *static_cast<Probe*>(self);
    const int verified = X509_verify_cert(chain);
    probe.verdict_ = X509_STORE_CTX_get_error(chain);
    probe.server_certificate_.reset(X509_dup(X509_STORE_CTX_get0_cert(chain)));
    return verified;
  }

  Status BlameServer() const {
    if (verdict_ == X509_V_ERR_HOSTNAME_MISMATCH || verdict_ == X509_V_ERR_IP_ADDRESS_MISMATCH) {
      return Unauthenticated(
          "the server's certificate is not valid for {}, but for {}; dial one of those, or set "
          "server_name",
          host_, Quoted(Joined(HostsOf(*server_certificate_))));
    }
    RETURN_IF_ERROR(CheckPeriod(*server_certificate_, "the server's"));
    return Unauthenticated(
        "the credentials' ca does not vouch for the server's certificate, which is from {}: {}",
        NameText(X509_get_issuer_name(server_certificate_.get())),
        X509_verify_cert_error_string(verdict_));
  }

  // A server hangs up on a certificate without a word, just as when it dies. So this needs proof.
  Status BlameClient() const {
    X509* own = own_chain_.at(0).get();
    for (const Certificate& certificate : own_chain_)
      RETURN_IF_ERROR(CheckPeriod(*certificate, "the client's"));
    if (X509_check_purpose(own, X509_PURPOSE_SSL_CLIENT, 0) != 1) {
      return Unauthenticated("the client's certificate is not meant for clients");
    }
    const STACK_OF(X509_NAME)* accepted = SSL_get0_peer_CA_list(session_.get());
    for (int i = 0; i < sk_X509_NAME_num(accepted); ++i) {
      const auto is_from_it = [&](const Certificate& certificate) {
        return X509_NAME_cmp(X509_get_issuer_name(certificate.get()),
                             sk_X509_NAME_value(accepted, i)) == 0;
      };
      if (std::ranges::any_of(own_chain_, is_from_it)) return {};
    }
    if (sk_X509_NAME_num(accepted) <= 0) return {};
    return Unauthenticated(
        "the server takes no certificate from {}; if that is an intermediate authority, add its "
        "certificate after the client's",
        NameText(X509_get_issuer_name(own_chain_.back().get())));
  }

  const ClientOptions& options_;
  const Address server_;
  const std::string host_;
  const std::vector<Certificate> own_chain_;
  std::unique_ptr<SSL, OpenSslDeleter<SSL_free>> session_;
  Certificate server_certificate_;
  int verdict_ = X509_V_OK;
  bool was_hung_up_on_ = false;
};

}  // namespace

// On a thread of its own, so that neither SIGPIPE nor OpenSSL's error queue reaches the app.
Status DiagnoseTls(const ClientOptions& options) {
  const auto probe = [&]() -> Status {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    for (int attempt = 0; attempt < 3; ++attempt) {  // No server dies there thrice in a row.
      Probe handshake(options);
      RETURN_IF_ERROR(handshake.Run());
      if (!handshake.was_hung_up_on()) return {};
    }
    return Unauthenticated(
        "the server hangs up on the client's certificate; has its authority been replaced?");
  };
  return std::async(std::launch::async, probe).get();
}

}  // namespace fedpress::internal
