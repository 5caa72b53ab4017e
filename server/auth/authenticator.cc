#include "server/auth/authenticator.h"

#include <algorithm>
#include <iterator>

#include <openssl/x509v3.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

constexpr size_t kMostRemembered = 100'000;

bool HasAll(const X509_NAME* name, const NameAttributes& wanted) {
  return std::ranges::all_of(wanted, [name](const auto& attribute) {
    return HasName(ValuesOf(name, attribute.first), attribute.second);
  });
}

Result<std::string> CommonName(const X509& certificate) {
  const std::vector<std::string> names = ValuesOf(X509_get_subject_name(&certificate), "CN");
  if (names.size() == 1) return names[0];
  return Unauthenticated("expected one common name in the certificate, got {}", names.size());
}

// For a chain that none of the job's authorities vouches for. Only the HTTPS door lets one this
// far.
Status WhyUnsigned(const std::vector<Certificate>& chain) {
  for (const Certificate& certificate : chain)
    RETURN_IF_ERROR(CheckPeriod(*certificate, "the client's"));
  if (X509_check_purpose(chain.front().get(), X509_PURPOSE_SSL_CLIENT, 0) != 1)
    return Unauthenticated("the client's certificate is not meant for clients");
  return Unauthenticated(
      "the server takes no certificate from {}; if that is an intermediate authority, add its "
      "certificate after the client's, or has the authority been replaced?",
      NameText(X509_get_issuer_name(chain.back().get())));
}

// For a file that `fedpress init` would have made, so the error points to that command.
Status CheckExists(const Path& path, const std::string& where) {
  if (Exists(path)) return {};
  return NotFound(
      "{}: {} does not exist. `fedpress init` makes a job with certificates; server.insecure = "
      "true runs without TLS",
      where, path.string());
}

Result<std::string> ReadOwnAuthority(const Path& path) {
  ASSIGN_OR_RETURN(std::string pem, ReadCertificates(path));
  for (const Certificate& authority : ParseCertificates(pem)) {
    if (IsJobAuthority(*authority)) continue;
    return InvalidArgument(
        "{} is an outside authority, which could sign for any name; say in [[tls.client]] which of "
        "its certificates may act as which client",
        NameText(X509_get_subject_name(authority.get())));
  }
  return pem;
}

Result<std::string> ReadOutsideAuthority(const Path& path) {
  ASSIGN_OR_RETURN(std::string pem, ReadCertificates(path));
  const auto is_root = [](const Certificate& certificate) {
    return X509_self_signed(certificate.get(), 0) == 1;
  };
  if (std::ranges::any_of(ParseCertificates(pem), is_root)) return pem;
  return InvalidArgument(
      "{} has no root certificate; add it, and name the intermediate in `issuer`", path.string());
}

// Warnings about a file that can be used, but that will shut clients out.
std::vector<std::string> DoubtsAboutCertificates(const Path& path) {
  constexpr std::time_t kNotice = std::time_t{30} * 24 * 60 * 60;
  constexpr std::string_view kBegin = "BEGIN CERTIFICATE";
  const Result<std::string> text = ReadFile(path, kMaxPemBytes);
  if (!text.ok()) return {};
  const std::vector<Certificate> certificates = ParseCertificates(*text);
  std::vector<std::string> doubts;
  size_t begun = 0;
  for (size_t at = text->find(kBegin); at != std::string::npos; at = text->find(kBegin, at + 1))
    ++begun;
  if (begun > certificates.size()) {
    doubts.push_back(
        fmt::format("{}: only {} of its {} certificates can be read; look for "
                    "indented or damaged lines",
                    path.string(), certificates.size(), begun));
  }
  for (const Certificate& certificate : certificates) {
    const std::time_t end = SecondsOf(X509_get0_notAfter(certificate.get()));
    if (!IsJobAuthority(*certificate) || end > std::time(nullptr) + kNotice) continue;
    doubts.push_back(
        fmt::format("{}: the job's authority, and all that it has signed, is valid "
                    "only until {}",
                    path.string(), UtcText(end)));
  }
  return doubts;
}

}  // namespace

struct Authenticator::Trust {
  CertificateStore own;
  std::map<Path, CertificateStore> outside;
  std::map<Path, std::string> pem;  // Of all of those, by file.
};

Result<std::optional<size_t>> Authenticator::ReloadRevocations() {
  LiveRevocations::News news = revocation_file_.Refresh(std::chrono::steady_clock::now());
  const MutexLock lock(mutex_);
  std::ranges::move(news.warnings, std::back_inserter(warnings_));
  if (news.has_changed) {
    revocations_ = revocation_file_.in_force();
    compared_.clear();
    ++changes_;
  }
  RETURN_IF_ERROR(news.trouble);
  return news.has_changed ? std::optional(revocations_.size()) : std::nullopt;
}

std::vector<std::string> Authenticator::Authorities() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> authorities = {trust_->pem.at(config_.ca.value_or(Path()))};
  for (const OutsideClient& client : config_.clients)
    authorities.push_back(trust_->pem.at(client.ca));
  return authorities;
}

std::string Authenticator::RevocationsAsToml() const {
  const MutexLock lock(mutex_);
  return revocations_.ToToml();
}

std::vector<std::string> Authenticator::TakeWarnings() {
  const MutexLock lock(mutex_);
  return std::exchange(warnings_, {});
}

Result<std::optional<Authenticator::Material>> Authenticator::Reload() {
  std::set<Path> certificates = {config_.ca.value_or(Path()), config_.certificate};
  for (const OutsideClient& client : config_.clients) certificates.insert(client.ca);
  std::string signature = SignatureOfFile(config_.key);
  for (const Path& path : certificates) signature += SignatureOfFile(path);
  if (signature == signature_) return std::nullopt;
  Result<Material> material = ReadMaterial();
  // The system may fail to read a file, and then succeed, without any change to it.
  if (material.status().code() != StatusCode::kIoError) signature_ = signature;
  RETURN_IF_ERROR(material.status());
  for (const Path& path : certificates) {
    std::vector<std::string> doubts = DoubtsAboutCertificates(path);
    const MutexLock lock(mutex_);
    std::ranges::move(doubts, std::back_inserter(warnings_));
  }
  return *std::move(material);
}

Result<Authenticator::Material> Authenticator::ReadMaterial() {
  RETURN_IF_ERROR(CheckExists(config_.certificate, config_.where.at("certificate")));
  RETURN_IF_ERROR(CheckExists(config_.key, config_.where.at("key")));
  Material material;
  ASSIGN_OR_RETURN(material.server, Within(Identity::Read(config_.certificate, config_.key), "{}",
                                           config_.where.at("certificate")));
  RETURN_IF_ERROR(
      Within(CheckPeriod(*ParseCertificate(material.server.certificate), "the server's"), "{}",
             config_.where.at("certificate")));
  auto trust = std::make_shared<Trust>();
  if (config_.ca) {
    RETURN_IF_ERROR(CheckExists(*config_.ca, config_.where.at("ca")));
    ASSIGN_OR_RETURN(material.authorities,
                     Within(ReadOwnAuthority(*config_.ca), "{}", config_.where.at("ca")));
  }
  trust->own = StoreOf(material.authorities);
  trust->pem[config_.ca.value_or(Path())] = material.authorities;
  for (const OutsideClient& client : config_.clients) {
    if (trust->outside.contains(client.ca)) continue;
    ASSIGN_OR_RETURN(const std::string pem,
                     Within(ReadOutsideAuthority(client.ca), "{}", client.where));
    trust->outside.emplace(client.ca, StoreOf(pem));
    trust->pem[client.ca] = pem;
    material.authorities += pem;
  }
  const MutexLock lock(mutex_);
  trust_ = std::move(trust);
  ++changes_;
  known_.clear();
  return material;
}

Result<Credential> Authenticator::Identify(const std::string& chain) {
  const std::string hash = Sha256(chain);
  MutexLock lock(mutex_);
  Credential credential;
  if (const auto found = known_.find(hash); found != known_.end()) {
    credential = found->second;
  } else {
    const std::shared_ptr<const Trust> trust = trust_;
    lock.Unlock();
    ASSIGN_OR_RETURN(credential, Examine(chain, *trust));
    lock.Relock();
    SettleSpelling(credential.name);
    if (known_.size() == kMostRemembered) known_.clear();
    if (trust == trust_) known_.emplace(hash, credential);
  }
  WarnOfNearMiss(credential.name);
  lock.Unlock();
  RETURN_IF_ERROR(CheckStillValid(credential));
  return credential;
}

// Certificates that spell a name differently are one client, with one place in a round. The first
// spelling stays, and not the composed one, since tasks and updates are stored under it.
void Authenticator::SettleSpelling(std::string& name) {
  if (spellings_.size() == kMostRemembered) spellings_.clear();
  name = spellings_.try_emplace(Composed(name), name).first->second;
}

// A misspelt revocation locks nobody out. That shows only when a client with a similar name calls.
void Authenticator::WarnOfNearMiss(const std::string& name) {
  if (revocations_.size() == 0 || compared_.size() == kMostRemembered) return;
  if (!compared_.insert(name).second) return;
  if (const std::optional<std::string> revoked = revocations_.NearMissFor(name)) {
    warnings_.push_back(fmt::format("{} revokes {}, which does not lock out the client {}",
                                    config_.revoked.string(), Quoted(*revoked), Quoted(name)));
  }
}

Result<Credential> Authenticator::Examine(const std::string& chain, const Trust& trust) const {
  const std::vector<Certificate> certificates = ParseCertificates(chain);
  if (certificates.empty()) return Unauthenticated("the client has no certificate");
  const X509& leaf = *certificates[0];
  RETURN_IF_ERROR(CheckPeriod(leaf, "the client's"));
  Credential credential{.fingerprint = Fingerprint(leaf),
                        .expires = SecondsOf(X509_get0_notAfter(&leaf)),
                        .twin_fingerprint = TwinFingerprint(leaf)};
  const auto listed_rights = [&] {
    if (HasName(config_.relays, credential.name)) return Rights::kRelay;
    return HasName(config_.admins, credential.name) ? Rights::kAdmin : Rights::kClient;
  };
  const auto rule = std::ranges::find_if(config_.clients, [&](const OutsideClient& client) {
    return HasAll(X509_get_subject_name(&leaf), client.subject) &&
           HasAll(X509_get_issuer_name(&leaf), client.issuer) &&
           IsSignedBy(trust.outside.at(client.ca), certificates);
  });
  if (rule != config_.clients.end()) {
    credential.name = rule->name;
    if (!rule->IsPattern()) {
      credential.rights = listed_rights();
      return credential;
    }
    ASSIGN_OR_RETURN(const std::string common_name, CommonName(leaf));
    credential.name.replace(credential.name.find(OutsideClient::kCommonName),
                            OutsideClient::kCommonName.size(), common_name);
  } else if (IsSignedBy(trust.own, certificates)) {
    ASSIGN_OR_RETURN(credential.name, CommonName(leaf));
    credential.issued = IssueTime(leaf);
    if (HasUnit(leaf, kAdminUnit)) credential.rights = Rights::kAdmin;
    if (HasUnit(leaf, kRelayUnit)) credential.rights = Rights::kRelay;
    if (credential.rights != Rights::kClient && credential.rights != listed_rights()) {
      return Unauthenticated("the job does not list {} in tls.{}", Quoted(credential.name),
                             credential.rights == Rights::kAdmin ? "admins" : "relays");
    }
  } else if (std::ranges::none_of(trust.outside, [&](const auto& entry) {
               return IsSignedBy(entry.second, certificates);
             })) {
    return WhyUnsigned(certificates);
  } else {
    return Unauthenticated("no [[tls.client]] of the job is for subject {} from issuer {}",
                           NameText(X509_get_subject_name(&leaf)),
                           NameText(X509_get_issuer_name(&leaf)));
  }

  if (const Status plain = CheckClientName(credential.name); !plain.ok())
    return Unauthenticated("{}", plain.message());
  if (config_.KeepsName(credential.name)) {
    return Unauthenticated("the job keeps the name {} for another certificate",
                           Quoted(credential.name));
  }
  return credential;
}

Status Authenticator::CheckStillValid(const Credential& credential) const {
  if (std::time(nullptr) > credential.expires) {
    return Unauthenticated("the certificate of {} expired at {}", credential.name,
                           UtcText(credential.expires));
  }
  const MutexLock lock(mutex_);
  const bool is_revoked = revocations_.CoversName(credential.name, credential.issued) ||
                          revocations_.CoversCertificate(credential.fingerprint) ||
                          revocations_.CoversCertificate(credential.twin_fingerprint);
  if (!is_revoked) return {};
  return Unauthenticated("the certificate of {} is revoked", credential.name);
}

}  // namespace fedpress
