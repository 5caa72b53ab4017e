#include "core/pem.h"

#include <algorithm>
#include <array>

#include <arpa/inet.h>
#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

Bio Reader(std::string_view pem) {
  return Bio(BIO_new_mem_buf(pem.empty() ? "" : pem.data(), static_cast<int>(pem.size())));
}

// Without this, OpenSSL would ask on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

}  // namespace

std::string TextOf(const Bio& memory) {
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &data));
  return {data, size};
}

Certificate ParseCertificate(std::string_view pem) {
  const ErrorQueueGuard guard;
  return Certificate(PEM_read_bio_X509(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
}

CertificateRequest ParseCertificateRequest(std::string_view pem) {
  const ErrorQueueGuard guard;
  return CertificateRequest(
      PEM_read_bio_X509_REQ(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
}

Key ParseKey(std::string_view pem) {
  const ErrorQueueGuard guard;
  return Key(PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
}

std::vector<Certificate> ParseCertificates(std::string_view pem) {
  const ErrorQueueGuard guard;
  const Bio reader = Reader(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next);
  }
  return certificates;
}

CertificateStore StoreOf(std::string_view bundle) {
  CertificateStore store(X509_STORE_new());
  for (const Certificate& authority : ParseCertificates(bundle))
    X509_STORE_add_cert(store.get(), authority.get());
  return store;
}

std::string ToPem(const X509& certificate) {
  const Bio pem(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(pem.get(), &certificate);
  return TextOf(pem);
}

std::string NameText(const X509_NAME* name) {
  const Bio text(BIO_new(BIO_s_mem()));
  X509_NAME_print_ex(text.get(), name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
  return Quoted(TextOf(text));
}

std::vector<std::string> HostsOf(const X509& certificate) {
  const std::unique_ptr<GENERAL_NAMES, OpenSslDeleter<GENERAL_NAMES_free>> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    int kind = 0;
    const auto* value = static_cast<ASN1_STRING*>(
        GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &kind));
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (kind == GEN_DNS) {
      hosts.emplace_back(value->data, value->data + value->length);
    } else if (kind == GEN_IPADD && (value->length == 4 || value->length == 16)) {
      hosts.emplace_back(::inet_ntop(value->length == 4 ? AF_INET : AF_INET6, value->data,
                                     text.data(), text.size()));
    }
  }
  return hosts;
}

std::time_t SecondsOf(const ASN1_TIME* time) {
  std::tm parts{};
  return ASN1_TIME_to_tm(time, &parts) == 1 ? ::timegm(&parts) : 0;
}

Status CheckPeriod(const X509& certificate, std::string_view whose) {
  const std::time_t now = std::time(nullptr);
  const std::time_t from = SecondsOf(X509_get0_notBefore(&certificate));
  const std::time_t until = SecondsOf(X509_get0_notAfter(&certificate));
  // OpenSSL refuses a certificate in its last second already.
  if (now >= until) return Unauthenticated("{} certificate expired at {}", whose, UtcText(until));
  if (now >= from) return {};
  return Unauthenticated("{} certificate is valid from {}, and this machine's clock says {}", whose,
                         UtcText(from), UtcText(now));
}

Status CheckCertificate(NamedPem certificate) {
  if (ParseCertificate(certificate.text)) return {};
  return InvalidArgument("{} is not a PEM certificate: {}", certificate.name,
                         WhyNotPem(certificate.text, "CERTIFICATE"));
}

Status CheckKeyKind(const Key& key) {
  constexpr int kWeakestBits = 112;
  std::array<char, 64> name{};
  const bool has_curve = EVP_PKEY_is_a(key.get(), "EC") == 1 &&
                         EVP_PKEY_get_group_name(key.get(), name.data(), name.size(), nullptr) == 1;
  const bool is_usual = !has_curve || EC_curve_nid2nist(OBJ_txt2nid(name.data())) != nullptr;
  if (is_usual && EVP_PKEY_get_security_bits(key.get()) >= kWeakestBits) return {};
  return InvalidArgument(
      "the key is too weak or too rare for TLS; use P-256, or RSA with 2048 bits or more");
}

Status CheckServerAuthorities(NamedPem authorities) { return CheckCertificate(authorities); }

Status CheckKeyPair(NamedPem certificate, NamedPem key) {
  const ErrorQueueGuard guard;
  const Certificate parsed_certificate = ParseCertificate(certificate.text);
  if (!parsed_certificate) return CheckCertificate(certificate);
  const Key parsed_key = ParseKey(key.text);
  if (!parsed_key) {
    return InvalidArgument("{} is not a PEM key without a passphrase: {}", key.name,
                           WhyNotPem(key.text, "PRIVATE KEY"));
  }
  RETURN_IF_ERROR(Within(CheckKeyKind(parsed_key), "{}", key.name));
  if (X509_check_private_key(parsed_certificate.get(), parsed_key.get()) == 1) return {};
  return InvalidArgument("{} does not belong to {}", key.name, certificate.name);
}

bool HasUnit(const X509& certificate, const char* unit) {
  return ValuesOf(X509_get_subject_name(&certificate), "OU") == std::vector<std::string>{unit};
}

std::vector<std::string> ValuesOf(const X509_NAME* name, const std::string& attribute) {
  const int id = OBJ_txt2nid(attribute.c_str());
  std::vector<std::string> values;
  for (int at = X509_NAME_get_index_by_NID(name, id, -1); at >= 0;
       at = X509_NAME_get_index_by_NID(name, id, at)) {
    unsigned char* text = nullptr;
    const int size =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at)));
    values.emplace_back(text, text + std::max(size, 0));
    OPENSSL_free(text);
  }
  return values;
}

std::string Fingerprint(const X509& certificate) { return Sha256(ToDer(i2d_X509, &certificate)); }

std::vector<Certificate> VerifiedPath(const CertificateStore& authority,
                                      const std::vector<Certificate>& chain,
                                      std::optional<std::time_t> at, bool as_server) {
  const ErrorQueueGuard guard;
  STACK_OF(X509)* intermediates = sk_X509_new_null();
  for (const Certificate& certificate : chain) sk_X509_push(intermediates, certificate.get());
  const std::unique_ptr<X509_STORE_CTX, OpenSslDeleter<X509_STORE_CTX_free>> context(
      X509_STORE_CTX_new());
  const bool is_ready =
      X509_STORE_CTX_init(context.get(), authority.get(), chain[0].get(), intermediates) == 1 &&
      X509_STORE_CTX_set_purpose(
          context.get(), as_server ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT) == 1;
  if (is_ready && at) X509_STORE_CTX_set_time(context.get(), 0, *at);
  std::vector<Certificate> path;
  if (is_ready && X509_verify_cert(context.get()) == 1) {
    STACK_OF(X509)* verified = X509_STORE_CTX_get1_chain(context.get());
    while (sk_X509_num(verified) > 0) path.emplace_back(sk_X509_shift(verified));
    sk_X509_free(verified);
  }
  sk_X509_free(intermediates);
  return path;
}

bool IsSignedBy(const CertificateStore& authority, const std::vector<Certificate>& chain) {
  return !VerifiedPath(authority, chain).empty();
}

}  // namespace fedpress
