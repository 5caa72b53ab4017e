#include "server/auth/certificates.h"

#include <algorithm>
#include <memory>

#include <fmt/format.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/address.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr std::string_view kAuthorityPrefix = "fedpress CA ";

constexpr int kAuthorityDays = 3650;
constexpr int kCertificateDays = 1825;
constexpr int kBackdatedDays = 1;  // Devices' clocks are often wrong.

using Extension = std::unique_ptr<X509_EXTENSION, OpenSslDeleter<X509_EXTENSION_free>>;

struct Profile {
  std::string common_name;
  int days;
  std::vector<std::pair<int, std::string>> extensions;
  const char* unit = nullptr;
};

Status OpenSslFailure(std::string_view action) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Internal("OpenSSL could not {}: {}", action,
                  reason != nullptr ? reason : "no reason given");
}

std::string Contents(const Bio& memory) {
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &data));
  return {data, size};
}

bool Describe(X509* subject, X509* issuer, EVP_PKEY* key, const Profile& profile) {
  const auto name = [subject](int attribute, const char* value) {
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(subject), attribute, MBSTRING_UTF8,
                                      reinterpret_cast<const unsigned char*>(value), -1, -1,
                                      0) == 1;
  };
  bool ok =
      X509_set_version(subject, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(subject), RandomId()) == 1 &&
      X509_time_adj_ex(X509_getm_notBefore(subject), -kBackdatedDays, 0, nullptr) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(subject), profile.days, 0, nullptr) != nullptr &&
      (profile.unit == nullptr || name(NID_organizationalUnitName, profile.unit)) &&
      name(NID_commonName, profile.common_name.c_str()) &&
      X509_set_issuer_name(subject, X509_get_subject_name(issuer)) == 1 &&
      X509_set_pubkey(subject, key) == 1;
  if (ok && ASN1_TIME_compare(X509_get0_notAfter(issuer), X509_get0_notAfter(subject)) < 0)
    ok = X509_set1_notAfter(subject, X509_get0_notAfter(issuer)) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, subject, nullptr, nullptr, 0);
  for (const auto& [id, value] : profile.extensions) {
    const Extension extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    ok = ok && extension != nullptr && X509_add_ext(subject, extension.get(), -1) == 1;
  }
  return ok;
}

Result<Key> KeyOfRequest(const std::string& pem) {
  const Bio reader(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const std::unique_ptr<X509_REQ, OpenSslDeleter<X509_REQ_free>> request(
      PEM_read_bio_X509_REQ(reader.get(), nullptr, nullptr, nullptr));
  Key key(request ? X509_REQ_get_pubkey(request.get()) : nullptr);
  if (!key) {
    return InvalidArgument("expected a PEM certificate request, as `openssl req` writes, but {}",
                           WhyNotPem(pem, "REQUEST"));
  }
  if (X509_REQ_verify(request.get(), key.get()) != 1)
    return InvalidArgument("the request's signature is wrong");
  RETURN_IF_ERROR(Within(CheckKeyKind(key), "the request"));
  return key;
}

// The certificate signs itself if `authority` is null. A new key is made if `key` is null.
Result<Identity> Issue(const Profile& profile, const Identity* authority, Key key = nullptr) {
  const bool is_new_key = key == nullptr;
  if (is_new_key) key.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  const Certificate issuer =
      authority != nullptr ? ParseCertificate(authority->certificate) : nullptr;
  const Key issuer_key = authority != nullptr ? ParseKey(authority->key) : nullptr;
  if (issuer && SecondsOf(X509_get0_notAfter(issuer.get())) < std::time(nullptr))
    return CheckPeriod(*issuer, "the authority's");
  const Bio certificate_pem(BIO_new(BIO_s_mem()));
  const Bio key_pem(BIO_new(BIO_s_secmem()));
  const bool ok =
      key && certificate && (authority == nullptr || (issuer && issuer_key)) &&
      Describe(certificate.get(), (issuer ? issuer : certificate).get(), key.get(), profile) &&
      X509_sign(certificate.get(), (issuer_key ? issuer_key : key).get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_pem.get(), certificate.get()) == 1 &&
      (!is_new_key || PEM_write_bio_PrivateKey(key_pem.get(), key.get(), nullptr, nullptr, 0,
                                               nullptr, nullptr) == 1);
  if (!ok) return OpenSslFailure("make a certificate");
  return Identity{Contents(certificate_pem), Contents(key_pem)};
}

Status AddHosts(const std::vector<std::string>& hosts, Profile& profile) {
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    RETURN_IF_ERROR(CheckHost(host));
    if (Address{host}.IsWildcard())
      return InvalidArgument("clients cannot dial {}; give a name or address of this machine",
                             host);
    const std::string name = (IsIpAddress(host) ? "IP:" : "DNS:") + host;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  profile.extensions.emplace_back(NID_subject_alt_name, Joined(names));
  return {};
}

Profile LeafProfile(std::string common_name, std::string purpose) {
  return {std::move(common_name),
          kCertificateDays,
          {{NID_basic_constraints, "critical,CA:FALSE"},
           {NID_key_usage, "critical,digitalSignature"},
           {NID_ext_key_usage, std::move(purpose)},
           {NID_subject_key_identifier, "hash"},
           {NID_authority_key_identifier, "keyid"}}};
}

}  // namespace

Result<std::string> ReadCertificates(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxPemBytes));
  RETURN_IF_ERROR(CheckCertificate({text, path.native()}));
  return PlainPem(text);
}

Result<Identity> Identity::Read(const Path& certificate, const Path& key) {
  Identity identity;
  ASSIGN_OR_RETURN(identity.certificate, ReadFile(certificate, kMaxPemBytes));
  ASSIGN_OR_RETURN(identity.key, ReadFile(key, kMaxPemBytes));
  RETURN_IF_ERROR(
      CheckKeyPair({identity.certificate, certificate.native()}, {identity.key, key.native()}));
  return identity;
}

Result<Identity> MakeAuthority() {
  return Issue({fmt::format("{}{:016x}", kAuthorityPrefix, RandomId()),
                kAuthorityDays,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,cRLSign"},
                 {NID_subject_key_identifier, "hash"}}},
               nullptr);
}

Status CheckRequest(const std::string& pem) { return KeyOfRequest(pem).status(); }

Result<Identity> IssueServerIdentity(const Identity& authority,
                                     const std::vector<std::string>& hosts) {
  Profile profile = LeafProfile("fedpress server", "serverAuth");
  RETURN_IF_ERROR(AddHosts(hosts, profile));
  return Issue(profile, &authority);
}

Result<Identity> IssueClientIdentity(const Identity& authority, const Enrolment& enrolment) {
  RETURN_IF_ERROR(CheckClientName(enrolment.name));
  Profile profile = LeafProfile(
      enrolment.name, enrolment.relay_hosts.empty() ? "clientAuth" : "clientAuth,serverAuth");
  profile.days = enrolment.days;
  if (enrolment.admin) profile.unit = kAdminUnit;
  if (!enrolment.relay_hosts.empty()) {
    profile.unit = kRelayUnit;
    RETURN_IF_ERROR(AddHosts(enrolment.relay_hosts, profile));
  }
  ASSIGN_OR_RETURN(Key key, enrolment.request ? KeyOfRequest(*enrolment.request) : Key());
  return Issue(profile, &authority, std::move(key));
}

bool IsJobAuthority(const X509& certificate) {
  const std::vector<std::string> names = ValuesOf(X509_get_subject_name(&certificate), "CN");
  return names.size() == 1 && names[0].starts_with(kAuthorityPrefix);
}

std::time_t IssueTime(const X509& certificate) {
  return SecondsOf(X509_get0_notBefore(&certificate)) + std::time_t{kBackdatedDays} * 24 * 60 * 60;
}

std::string TwinFingerprint(const X509& certificate) {
  int key_kind = NID_undef;
  OBJ_find_sigid_algs(X509_get_signature_nid(&certificate), nullptr, &key_kind);
  if (key_kind != NID_X9_62_id_ecPublicKey) return "";
  const Certificate twin(X509_dup(&certificate));
  ExpectOfCrypto(twin != nullptr);
  const ASN1_BIT_STRING* bits = nullptr;
  X509_get0_signature(&bits, nullptr, twin.get());
  const unsigned char* encoded = ASN1_STRING_get0_data(bits);
  const std::unique_ptr<ECDSA_SIG, OpenSslDeleter<ECDSA_SIG_free>> signature(
      d2i_ECDSA_SIG(nullptr, &encoded, ASN1_STRING_length(bits)));
  if (!signature) return "";

  // The size of the numbers tells which of the curves in use for TLS the authority has.
  const BIGNUM* r = ECDSA_SIG_get0_r(signature.get());
  const BIGNUM* s = ECDSA_SIG_get0_s(signature.get());
  const int size = std::max(BN_num_bits(r), BN_num_bits(s));
  const int large_curve = size <= 384 ? NID_secp384r1 : NID_secp521r1;
  const std::unique_ptr<EC_GROUP, OpenSslDeleter<EC_GROUP_free>> curve(
      EC_GROUP_new_by_curve_name(size <= 256 ? NID_X9_62_prime256v1 : large_curve));
  // OpenSSL offers these for reading only, but both belong to the copies made here.
  auto* other_s = const_cast<BIGNUM*>(s);
  auto* other_bits = const_cast<ASN1_BIT_STRING*>(bits);
  ExpectOfCrypto(curve != nullptr && BN_sub(other_s, EC_GROUP_get0_order(curve.get()), s) == 1);
  unsigned char* other = nullptr;
  const int length = i2d_ECDSA_SIG(signature.get(), &other);
  if (length <= 0) return "";
  ASN1_STRING_set0(other_bits, other, length);
  return Fingerprint(*twin);
}

}  // namespace fedpress
