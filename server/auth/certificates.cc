#include "server/auth/certificates.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/format.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/address.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/certificate_profile.h"

namespace fedpress {
namespace {

constexpr std::string_view kAuthorityPrefix = "fedpress CA ";

constexpr std::chrono::days kAuthorityLifetime(3650);
constexpr std::chrono::days kServerLifetime(1825);

std::string DerObject(int tag, const std::string& contents) {
  std::array<uint8_t, 8> header{};
  uint8_t* end = header.data();
  ASN1_put_object(&end, tag == V_ASN1_SEQUENCE ? 1 : 0, static_cast<int>(contents.size()), tag,
                  V_ASN1_UNIVERSAL);
  return std::string(header.data(), end) + contents;
}

Result<Key> KeyOfRequest(const std::string& pem) {
  const CertificateRequest request = ParseCertificateRequest(pem);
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
Result<Identity> Issue(const CertificateProfile& profile, const Identity* authority,
                       Key key = nullptr) {
  Identity issued;
  if (key == nullptr) key = ParseKey(issued.key = MakeKey());
  const Certificate certificate(X509_new());
  ExpectOfCrypto(certificate && key && X509_set_pubkey(certificate.get(), key.get()) == 1);
  if (authority == nullptr) {
    RETURN_IF_ERROR(SignCertificate(*certificate, profile, *certificate, *key));
  } else {
    const Certificate issuer = ParseCertificate(authority->certificate);
    const Key issuer_key = ParseKey(authority->key);
    if (!issuer || !issuer_key) return InvalidArgument("the authority cannot be read");
    RETURN_IF_ERROR(SignCertificate(*certificate, profile, *issuer, *issuer_key));
  }
  issued.certificate = ToPem(*certificate);
  return issued;
}

Status AddHosts(const std::vector<std::string>& hosts, CertificateProfile& profile) {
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
                kAuthorityLifetime,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,cRLSign"},
                 {NID_subject_key_identifier, "hash"}}},
               nullptr);
}

Result<Identity> MakeEnrolmentAuthority(const Identity& authority) {
  return Issue({"",
                kAuthorityLifetime,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,digitalSignature"},
                 {NID_ext_key_usage, "clientAuth"},
                 {NID_subject_key_identifier, "hash"},
                 {NID_authority_key_identifier, "keyid:always"}}},
               &authority);
}

Status CheckRequest(const std::string& pem) { return KeyOfRequest(pem).status(); }

Result<Identity> IssueServerIdentity(const Identity& authority,
                                     const std::vector<std::string>& hosts) {
  auto profile = CertificateProfile::ForLeaf("fedpress server", "serverAuth", kServerLifetime);
  RETURN_IF_ERROR(AddHosts(hosts, profile));
  return Issue(profile, &authority);
}

Result<Identity> IssueClientIdentity(const Identity& authority, const Enrolment& enrolment) {
  RETURN_IF_ERROR(CheckClientName(enrolment.name));
  auto profile = CertificateProfile::ForLeaf(
      enrolment.name, enrolment.relay_hosts.empty() ? "clientAuth" : "clientAuth,serverAuth",
      std::chrono::days(enrolment.days));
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

bool IsEnrolmentAuthority(X509& certificate) {
  const uint32_t flags = X509_get_extension_flags(&certificate);
  return (flags & (EXFLAG_CA | EXFLAG_SI | EXFLAG_SS)) == (EXFLAG_CA | EXFLAG_SI);
}

std::time_t IssueTime(const X509& certificate) {
  return SecondsOf(X509_get0_notBefore(&certificate)) + kBackdating.count();
}

std::string TwinFingerprint(const X509& certificate) {
  int key_kind = NID_undef;
  OBJ_find_sigid_algs(X509_get_signature_nid(&certificate), nullptr, &key_kind);
  if (key_kind != NID_X9_62_id_ecPublicKey) return "";
  const ASN1_BIT_STRING* bits = nullptr;
  X509_get0_signature(&bits, nullptr, &certificate);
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
  // OpenSSL offers this for reading only, but it belongs to the copy made here.
  auto* other_s = const_cast<BIGNUM*>(s);
  ExpectOfCrypto(curve != nullptr && BN_sub(other_s, EC_GROUP_get0_order(curve.get()), s) == 1);
  const std::string other = ToDer(i2d_ECDSA_SIG, signature.get());
  if (other.empty()) return "";

  // The signature is a certificate's last field. A copy by OpenSSL would take ten times as long.
  const std::string whole = ToDer(i2d_X509, &certificate);
  const size_t header_bytes = 2 + ((whole.at(1) & 0x80) != 0 ? whole[1] & 0x7f : 0);
  const size_t rest_bytes = whole.size() - header_bytes - ToDer(i2d_ASN1_BIT_STRING, bits).size();
  return Sha256(DerObject(V_ASN1_SEQUENCE, whole.substr(header_bytes, rest_bytes) +
                                               DerObject(V_ASN1_BIT_STRING, '\0' + other)));
}

}  // namespace fedpress
