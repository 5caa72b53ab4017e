#include "client/transport/grpc/tls_diagnosis.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <future>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "client/transport/connection_options.h"
#include "core/address.h"
#include "core/errors.h"
#include "core/pem.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

// One handshake, and what it showed of the server.
class Probe {
 public:
  Probe(const ClientOptions& options, std::stop_token stop, std::chrono::milliseconds timeout)
      : options_(options),
        stop_(std::move(stop)),
        deadline_(std::chrono::steady_clock::now() + timeout),
        server_(*Address::Parse(options.server)),
        host_(options.server_name.empty() ? server_.host : options.server_name),
        own_chain_(ParseCertificates(options.insecure ? "" : options.certificate)) {}

  TlsDiagnosis Run() {
    Bio socket = Connect();
    if (!socket) return {};
    const bool succeeded = ShakeHands(std::move(socket));
    if (options_.insecure) {
      if (!server_certificate_) return {};
      return {
          Unauthenticated("the server at {} wants TLS; `fedpress enroll` makes credentials for it",
                          options_.server)};
    }
    if (succeeded) return {};
    if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER) {
      return {
          Unauthenticated("the server at {} does not speak TLS; does it run with insecure = true?",
                          options_.server)};
    }
    if (!server_certificate_) return {};
    if (verify_error_ != X509_V_OK) return {BlameServer()};
    if (has_given_up_) return {};
    if (own_chain_.empty()) {
      return {Unauthenticated(
          "the server at {} enrols no devices: it hangs up on a client without a certificate",
          options_.server)};
    }
    Status fault = BlameClient();
    const bool is_found = !fault.ok();
    return {std::move(fault), is_found};
  }

 private:
  // Waits until the socket is ready for `events`. False if the time is up, or the caller has left.
  bool Await(BIO& socket, int16_t events) {
    constexpr int kSliceMs = 20;
    pollfd waiting{.fd = static_cast<int>(BIO_get_fd(&socket, nullptr)), .events = events};
    while (!stop_.stop_requested() && std::chrono::steady_clock::now() < deadline_) {
      if (::poll(&waiting, 1, kSliceMs) > 0) return true;
    }
    has_given_up_ = true;
    return false;
  }

  Bio Connect() {
    const std::optional<Proxy> proxy =
        options_.proxy.empty() ? std::nullopt : std::optional(*Proxy::Parse(options_.proxy));
    Bio socket(BIO_new_connect((proxy ? proxy->address : server_).ToString().c_str()));
    BIO_set_nbio(socket.get(), 1);
    while (BIO_do_connect(socket.get()) != 1) {
      if (!BIO_should_retry(socket.get()) || !Await(*socket, POLLOUT)) return nullptr;
    }
    return !proxy || OpenTunnel(*socket, *proxy) ? std::move(socket) : nullptr;
  }

  // OpenSSL's own function for this cannot be interrupted.
  bool OpenTunnel(BIO& socket, const Proxy& proxy) {
    std::string request = fmt::format("CONNECT {0} HTTP/1.0\r\nHost: {0}\r\n", server_.ToString());
    if (!proxy.authorization.empty())
      request += fmt::format("Proxy-Authorization: {}\r\n", proxy.authorization);
    request += "\r\n";
    if (BIO_puts(&socket, request.c_str()) != std::ssize(request)) return false;
    std::string reply;
    for (char next = 0; !reply.ends_with("\r\n\r\n"); reply += next) {
      if (!Await(socket, POLLIN) || BIO_read(&socket, &next, 1) != 1) return false;
    }
    return reply.starts_with("HTTP/1.0 2") || reply.starts_with("HTTP/1.1 2");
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

    ERR_clear_error();
    int outcome = SSL_connect(ssl);
    while (outcome < 0 && SSL_get_error(ssl, outcome) == SSL_ERROR_WANT_READ &&
           Await(*transport, POLLIN)) {
      outcome = SSL_connect(ssl);
    }
    return outcome == 1;
  }

  static int Verify(X509_STORE_CTX* chain, void* self) {
    auto& probe = *static_cast<Probe*>(self);
    const int verified = X509_verify_cert(chain);
    probe.verify_error_ = X509_STORE_CTX_get_error(chain);
    probe.server_certificate_.reset(X509_dup(X509_STORE_CTX_get0_cert(chain)));
    return verified;
  }

  Status BlameServer() const {
    if (verify_error_ == X509_V_ERR_HOSTNAME_MISMATCH ||
        verify_error_ == X509_V_ERR_IP_ADDRESS_MISMATCH) {
      return Unauthenticated(
          "the server's certificate is not valid for {}, but for {}; dial one of those, or set "
          "server_name",
          host_, Quoted(Joined(HostsOf(*server_certificate_))));
    }
    RETURN_IF_ERROR(CheckPeriod(*server_certificate_, "the server's"));
    return Unauthenticated(
        "the credentials' ca does not vouch for the server's certificate, which is from {}: {}",
        NameText(X509_get_issuer_name(server_certificate_.get())),
        X509_verify_cert_error_string(verify_error_));
  }

  // A server that refuses a certificate just closes the connection, as one that dies does. So the
  // client is blamed only for a fault that its certificate shows.
  Status BlameClient() const {
    X509* own = own_chain_.at(0).get();
    for (const Certificate& certificate : own_chain_)
      RETURN_IF_ERROR(CheckPeriod(*certificate, "the client's"));
    if (X509_check_purpose(own, X509_PURPOSE_SSL_CLIENT, 0) != 1) {
      return Unauthenticated("the client's certificate is not meant for clients");
    }
    const STACK_OF(X509_NAME)* accepted = SSL_get0_peer_CA_list(session_.get());
    if (sk_X509_NAME_num(accepted) <= 0) return {};
    int issuers = 0;
    for (int i = 0; i < sk_X509_NAME_num(accepted); ++i) {
      const auto is_from_it = [&](const Certificate& certificate) {
        return X509_NAME_cmp(X509_get_issuer_name(certificate.get()),
                             sk_X509_NAME_value(accepted, i)) == 0;
      };
      if (std::ranges::any_of(own_chain_, is_from_it)) ++issuers;
    }
    if (issuers > 0) return issuers == 1 ? CheckNotFromReplacedAuthority() : Status();
    return Unauthenticated(
        "the server takes no certificate from {}; if that is an intermediate authority, add its "
        "certificate after the client's",
        NameText(X509_get_issuer_name(own_chain_.back().get())));
  }

  // The server asks for certificates from one authority of the right name. If the client's own `ca`
  // has that name and another key, the certificate is from an earlier authority.
  Status CheckNotFromReplacedAuthority() const {
    X509* last = own_chain_.back().get();
    bool has_same_name = false;
    for (const Certificate& authority : ParseCertificates(options_.ca)) {
      if (X509_NAME_cmp(X509_get_subject_name(authority.get()), X509_get_issuer_name(last)) != 0)
        continue;
      if (X509_verify(last, X509_get0_pubkey(authority.get())) == 1) return {};
      has_same_name = true;
    }
    if (!has_same_name) return {};
    return Unauthenticated(
        "the server hangs up on the client's certificate, which is from another authority named "
        "{} than the one in ca; has the authority been replaced?",
        NameText(X509_get_issuer_name(last)));
  }

  const ClientOptions& options_;
  const std::stop_token stop_;
  const std::chrono::steady_clock::time_point deadline_;
  const Address server_;
  const std::string host_;
  const std::vector<Certificate> own_chain_;
  std::unique_ptr<SSL, OpenSslDeleter<SSL_free>> session_;
  Certificate server_certificate_;
  int verify_error_ = X509_V_OK;
  bool has_given_up_ = false;
};

}  // namespace

// On a thread of its own, so that neither SIGPIPE nor OpenSSL's error queue reaches the app.
TlsDiagnosis DiagnoseTls(const ClientOptions& options, const std::stop_token& stop,
                         std::chrono::milliseconds timeout) {
  const auto probe = [&] {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    return Probe(options, stop, timeout).Run();
  };
  return std::async(std::launch::async, probe).get();
}

}  // namespace fedpress::internal
