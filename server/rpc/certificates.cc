#include "server/rpc/certificates.h"

#include <memory>

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/address.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/pem.h"
#include "core/report.h"

namespace fedpress {
namespace {

constexpr size_t kMaxPemBytes = 1'000'000;
constexpr int kAuthorityDays = 3650;
constexpr int kCertificateDays = 1825;
constexpr int kBackdatedDays = 1;  // Devices' clocks are often wrong.

using Extension = std::unique_ptr<X509_EXTENSION, OpenSslDeleter<X509_EXTENSION_free>>;

struct Profile {
  std::string common_name;
  int days;
  std::vector<std::pair<int, std::string>> extensions;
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
  const auto* name = reinterpret_cast<const unsigned char*>(profile.common_name.c_str());
  bool ok =
      X509_set_version(subject, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(subject), RandomId()) == 1 &&
      X509_time_adj_ex(X509_getm_notBefore(subject), -kBackdatedDays, 0, nullptr) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(subject), profile.days, 0, nullptr) != nullptr &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(subject), NID_commonName, MBSTRING_UTF8,
                                 name, -1, -1, 0) == 1 &&
      X509_set_issuer_name(subject, X509_get_subject_name(issuer)) == 1 &&
      X509_set_pubkey(subject, key) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, subject, nullptr, nullptr, 0);
  for (const auto& [id, value] : profile.extensions) {
    const Extension extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    ok = ok && extension != nullptr && X509_add_ext(subject, extension.get(), -1) == 1;
  }
  return ok;
}

// Self-signed without an authority.
Result<Identity> Issue(const Profile& profile, const Identity* authority) {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  const Certificate issuer =
      authority != nullptr ? ParseCertificate(authority->certificate) : nullptr;
  const Key issuer_key = authority != nullptr ? ParseKey(authority->key) : nullptr;
  const Bio certificate_pem(BIO_new(BIO_s_mem()));
  const Bio key_pem(BIO_new(BIO_s_secmem()));
  const bool ok =
      key && certificate && (authority == nullptr || (issuer && issuer_key)) &&
      Describe(certificate.get(), (issuer ? issuer : certificate).get(), key.get(), profile) &&
      X509_sign(certificate.get(), (issuer_key ? issuer_key : key).get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_pem.get(), certificate.get()) == 1 &&
      PEM_write_bio_PrivateKey(key_pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
          1;
  if (!ok) return OpenSslFailure("make a certificate");
  return Identity{Contents(certificate_pem), Contents(key_pem)};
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

Result<std::string> ReadCertificate(const Path& path) {
  ASSIGN_OR_RETURN(std::string pem, ReadFile(path, kMaxPemBytes));
  if (!ParseCertificate(pem)) return InvalidArgument("{} is not a PEM certificate", path.string());
  return pem;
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
  return Issue({fmt::format("fedpress CA {:016x}", RandomId()),
                kAuthorityDays,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,cRLSign"},
                 {NID_subject_key_identifier, "hash"}}},
               nullptr);
}

Result<Identity> IssueServerIdentity(const Identity& authority,
                                     const std::vector<std::string>& hosts) {
  std::string names;
  for (const std::string& host : hosts) {
    RETURN_IF_ERROR(CheckHost(host));
    if (Address{host}.IsWildcard())
      return InvalidArgument("clients cannot dial {}; give a name or address of this machine",
                             host);
    names +=
        fmt::format("{}{}:{}", names.empty() ? "" : ",", IsIpAddress(host) ? "IP" : "DNS", host);
  }
  Profile profile = LeafProfile("fedpress server", "serverAuth");
  profile.extensions.emplace_back(NID_subject_alt_name, names);
  return Issue(profile, &authority);
}

Result<Identity> IssueClientIdentity(const Identity& authority, const std::string& name) {
  RETURN_IF_ERROR(CheckClientName(name));
  return Issue(LeafProfile(name, "clientAuth"), &authority);
}

bool CoversHost(const std::string& certificate, const std::string& host) {
  const Certificate parsed = ParseCertificate(certificate);
  if (!parsed) return false;
  return IsIpAddress(host)
             ? X509_check_ip_asc(parsed.get(), host.c_str(), 0) == 1
             : X509_check_host(parsed.get(), host.data(), host.size(), 0, nullptr) == 1;
}

}  // namespace fedpress
