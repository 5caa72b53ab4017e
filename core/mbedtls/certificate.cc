#include "core/certificate.h"

#include <algorithm>
#include <array>
#include <utility>

#include <mbedtls/oid.h>
#include <mbedtls/pem.h>
#include <mbedtls/pk.h>
#include <mbedtls/x509_crt.h>

#include "core/errors.h"
#include "core/mbedtls/objects.h"
#include "core/text.h"

namespace fedpress {
namespace {

using Chain = mbed::Object<mbedtls_x509_crt, mbedtls_x509_crt_init, mbedtls_x509_crt_free>;
using Key = mbed::Object<mbedtls_pk_context, mbedtls_pk_init, mbedtls_pk_free>;

std::string_view TextOf(const mbedtls_x509_buf& buffer) {
  return {reinterpret_cast<const char*>(buffer.p), buffer.len};
}

// These give Mbed TLS's error, or how many certificates it has passed over. It takes text for PEM
// only with the zero at its end.
int Parse(const std::string& pem, Chain& chain) {
  if (pem.find("-----BEGIN CERTIFICATE-----") == std::string::npos)
    return MBEDTLS_ERR_X509_INVALID_FORMAT;
  return mbedtls_x509_crt_parse(&chain, mbed::In(pem), pem.size() + 1);
}

int Parse(const std::string& pem, Key& key) {
  return mbedtls_pk_parse_key(&key, mbed::In(pem), pem.size() + 1, nullptr, 0, mbed::Random,
                              nullptr);
}

bool IsOfUnknownKind(int error) {
  const int cause = -(-error & 0xff80);  // The low bits are a lower module's.
  return cause == MBEDTLS_ERR_PK_UNKNOWN_PK_ALG || cause == MBEDTLS_ERR_PK_UNKNOWN_NAMED_CURVE;
}

Status UnknownKind(std::string_view name) {
  return InvalidArgument(
      "{} is damaged, or of a kind that the edge library cannot read: it has P-256, P-384, P-521 "
      "and RSA with SHA-2, and neither Ed25519 nor name constraints",
      name);
}

Result<std::string> Sign(const std::string& pem, std::string_view message) {
  Key key;
  const auto digest = mbed::Digest(AsBytes(message));
  std::string signature(MBEDTLS_PK_SIGNATURE_MAX_SIZE, '\0');
  size_t size = 0;
  if (Parse(pem, key) != 0 ||
      mbedtls_pk_sign(&key, MBEDTLS_MD_SHA256, mbed::In(digest), digest.size(),
                      reinterpret_cast<uint8_t*>(signature.data()), signature.size(), &size,
                      mbed::Random, nullptr) != 0)
    return FailedPrecondition("the client's key cannot sign");
  signature.resize(size);
  return signature;
}

// Mbed TLS writes DER backwards, from the end of the buffer.
std::string DerOf(const Key& key, int (*write)(const mbedtls_pk_context*, uint8_t*, size_t)) {
  std::array<uint8_t, 2048> buffer{};
  const int size = write(&key, buffer.data(), buffer.size());
  return {buffer.end() - std::max(size, 0), buffer.end()};
}

bool IsSelfIssuedAuthority(const mbedtls_x509_crt& link) {
  return link.version == 3 && TextOf(link.subject_raw) == TextOf(link.issuer_raw);
}

}  // namespace

struct CertificateChain::Parsed : Chain {};

CertificateChain CertificateChain::FromPem(std::string_view pem) {
  CertificateChain chain;
  auto parsed = std::make_shared<Parsed>();
  if (Parse(std::string(pem), *parsed) >= 0) chain.parsed_ = std::move(parsed);
  return chain;
}

std::optional<CertificateChain> CertificateChain::FromDer(std::string_view bytes) {
  CertificateChain chain;
  if (!bytes.empty()) chain.parsed_ = std::make_shared<Parsed>();
  for (mbedtls_x509_crt* last = chain.parsed_.get(); !bytes.empty();) {
    if (mbedtls_x509_crt_parse_der(last, mbed::In(bytes), bytes.size()) != 0) return std::nullopt;
    if (last->next != nullptr) last = last->next;
    bytes.remove_prefix(last->raw.len);
  }
  return chain;
}

std::vector<std::string> CertificateChain::Der() const {
  std::vector<std::string> all;
  for (const mbedtls_x509_crt* next = parsed_.get(); next != nullptr; next = next->next)
    all.emplace_back(TextOf(next->raw));
  return all;
}

std::string CertificateChain::Subject() const {
  std::array<char, 4096> text{};
  mbedtls_x509_dn_gets(text.data(), text.size() - 1, &parsed_->subject);
  return Quoted(text.data());
}

bool CertificateChain::HasUnit(const char* unit) const {
  std::vector<std::string_view> units;
  for (const mbedtls_x509_name* part = &parsed_->subject; part != nullptr; part = part->next) {
    if (TextOf(part->oid) == MBEDTLS_OID_AT_ORG_UNIT) units.push_back(TextOf(part->val));
  }
  return units.size() == 1 && units[0] == unit;
}

bool CertificateChain::HasSigned(std::string_view message, std::string_view signature) const {
  const auto digest = mbed::Digest(AsBytes(message));
  return mbedtls_pk_verify(&parsed_->pk, MBEDTLS_MD_SHA256, mbed::In(digest), digest.size(),
                           mbed::In(signature), signature.size()) == 0;
}

bool CertificateChain::IsUnder(const CertificateChain& authorities, bool as_server) const {
  // As in OpenSSL, an authority can limit what the certificates under it are for.
  std::string_view purpose = as_server ? MBEDTLS_OID_SERVER_AUTH : MBEDTLS_OID_CLIENT_AUTH;
  const auto check_purpose = [](void* context, mbedtls_x509_crt* link, int /*depth*/,
                                uint32_t* faults) {
    const std::string_view wanted = *static_cast<const std::string_view*>(context);
    if (mbedtls_x509_crt_check_extended_key_usage(link, wanted.data(), wanted.size()) != 0)
      *faults |= MBEDTLS_X509_BADCERT_EXT_KEY_USAGE;
    // Mbed TLS would ignore name constraints that are not marked as critical.
    if (TextOf(link->v3_ext).find("\x06\x03" MBEDTLS_OID_NAME_CONSTRAINTS) !=
        std::string_view::npos)
      *faults |= MBEDTLS_X509_BADCERT_OTHER;
    return 0;
  };
  const auto is_under = [&](mbedtls_x509_crt* first, mbedtls_x509_crt* trusted) {
    uint32_t faults = 0;
    return mbedtls_x509_crt_verify(first, trusted, nullptr, nullptr, &faults, check_purpose,
                                   &purpose) == 0;
  };
  if (authorities.empty() ||
      mbedtls_x509_crt_check_key_usage(parsed_.get(), MBEDTLS_X509_KU_DIGITAL_SIGNATURE) != 0)
    return false;
  // An enrolment authority is self-issued, and so does not count towards its root's path length
  // (RFC 5280, 4.2.1.9). Mbed TLS counts it all the same, unless it checks each link alone.
  if (mbedtls_x509_crt* issuer = parsed_->next;
      issuer != nullptr && issuer->next == nullptr && IsSelfIssuedAuthority(*issuer) &&
      is_under(issuer, authorities.parsed_.get()) && is_under(parsed_.get(), issuer))
    return true;
  return is_under(parsed_.get(), authorities.parsed_.get());
}

std::string MakeKey() {
  Key key;
  mbed::Expect(mbedtls_pk_setup(&key, mbedtls_pk_info_from_type(MBEDTLS_PK_ECKEY)));
  mbed::Expect(
      mbedtls_ecp_gen_key(MBEDTLS_ECP_DP_SECP256R1, mbedtls_pk_ec(key), mbed::Random, nullptr));
  return PemBlock("EC PRIVATE KEY", DerOf(key, mbedtls_pk_write_key_der));
}

std::optional<std::string> PublicKeyOf(const std::string& key) {
  Key parsed;
  if (Parse(key, parsed) != 0) return std::nullopt;
  return DerOf(parsed, mbedtls_pk_write_pubkey_der);
}

Signer SignerWith(std::string key) {
  return [key = std::move(key)](std::string_view message) { return Sign(key, message); };
}

Status CheckServerAuthorities(NamedPem authorities) {
  mbed::Object<mbedtls_pem_context, mbedtls_pem_init, mbedtls_pem_free> pem;
  const std::string text(authorities.text);
  size_t used = 0;
  if (mbedtls_pem_read_buffer(&pem, "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----",
                              mbed::In(text), nullptr, 0, &used) == 0)
    return {};
  return InvalidArgument("{} is not a PEM certificate: {}", authorities.name,
                         WhyNotPem(text, "CERTIFICATE"));
}

Status CheckCertificate(NamedPem certificate) {
  RETURN_IF_ERROR(CheckServerAuthorities(certificate));
  Chain chain;
  return Parse(std::string(certificate.text), chain) == 0 ? Status()
                                                          : UnknownKind(certificate.name);
}

Status CheckKeyPair(NamedPem certificate, NamedPem key) {
  constexpr size_t kFewestRsaBits = 2048;
  Chain chain;
  if (Parse(std::string(certificate.text), chain) != 0) return CheckCertificate(certificate);
  Key parsed;
  if (const int error = Parse(std::string(key.text), parsed); error != 0) {
    if (IsOfUnknownKind(error)) return UnknownKind(key.name);
    return InvalidArgument("{} is not a PEM key without a passphrase: {}", key.name,
                           WhyNotPem(key.text, "PRIVATE KEY"));
  }
  if (mbedtls_pk_get_type(&parsed) == MBEDTLS_PK_RSA &&
      mbedtls_pk_get_bitlen(&parsed) < kFewestRsaBits)
    return InvalidArgument("{} is too weak; use P-256, or RSA with 2048 bits or more", key.name);
  if (mbedtls_pk_check_pair(&chain.pk, &parsed, mbed::Random, nullptr) == 0) return {};
  return InvalidArgument("{} does not belong to {}", key.name, certificate.name);
}

}  // namespace fedpress
