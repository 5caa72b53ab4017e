#include "server/identity/gatekeeper.h"

#include <sys/stat.h>

#include <algorithm>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr size_t kMostRemembered = 100'000;

bool HasAll(const X509_NAME* name, const NameAttributes& wanted) {
  return std::ranges::all_of(wanted, [name](const auto& attribute) {
    return std::ranges::count(ValuesOf(name, attribute.first), attribute.second) > 0;
  });
}

Result<std::string> CommonName(const X509& certificate) {
  const std::vector<std::string> names = ValuesOf(X509_get_subject_name(&certificate), "CN");
  if (names.size() == 1) return names[0];
  return Unauthenticated("expected one common name in the certificate, got {}", names.size());
}

// A file that a job from `fedpress init` has.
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

// Calls `read` if a file has changed since `signature`, or the system failed the last time.
template <typename T>
Result<std::optional<T>> IfChanged(const std::vector<Path>& paths, std::string& signature,
                                   const auto& read) {
  std::string now;
  for (const Path& path : paths) {
    struct stat facts{};
    ::stat(path.c_str(), &facts);
    now += fmt::format("{} {} {}.{};", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                       facts.st_ctim.tv_nsec);
  }
  if (now == signature) return std::nullopt;
  Result<T> contents = read();
  if (contents.status().code() != StatusCode::kIoError) signature = now;
  RETURN_IF_ERROR(contents.status());
  return *std::move(contents);
}

}  // namespace

struct Gatekeeper::Trust {
  CertificateStore own;
  std::map<Path, CertificateStore> outside;
};

Result<std::optional<size_t>> Gatekeeper::ReloadRevocations() {
  return IfChanged<size_t>({config_.revoked}, revocations_signature_, [this]() -> Result<size_t> {
    ASSIGN_OR_RETURN(Revocations revocations, Revocations::Read(config_.revoked));
    const std::lock_guard lock(mutex_);
    revocations_ = std::move(revocations);
    return revocations_.size();
  });
}

Result<std::optional<Gatekeeper::Material>> Gatekeeper::Reload() {
  std::vector<Path> paths = {config_.ca.value_or(Path()), config_.certificate, config_.key};
  for (const OutsideClient& client : config_.clients) paths.push_back(client.ca);
  return IfChanged<Material>(paths, signature_, [this] { return ReadMaterial(); });
}

Result<Gatekeeper::Material> Gatekeeper::ReadMaterial() {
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
  for (const OutsideClient& client : config_.clients) {
    if (trust->outside.contains(client.ca)) continue;
    ASSIGN_OR_RETURN(const std::string pem,
                     Within(ReadOutsideAuthority(client.ca), "{}", client.where));
    trust->outside.emplace(client.ca, StoreOf(pem));
    material.authorities += pem;
  }
  const std::lock_guard lock(mutex_);
  trust_ = std::move(trust);
  known_.clear();
  return material;
}

Result<Credential> Gatekeeper::Identify(const std::string& chain) {
  const std::string hash = Sha256(chain);
  std::unique_lock lock(mutex_);
  Credential credential;
  if (const auto found = known_.find(hash); found != known_.end()) {
    credential = found->second;
  } else {
    const std::shared_ptr<const Trust> trust = trust_;
    lock.unlock();
    ASSIGN_OR_RETURN(credential, Examine(chain, *trust));
    lock.lock();
    if (known_.size() == kMostRemembered) known_.clear();
    if (trust == trust_) known_.emplace(hash, credential);
  }
  lock.unlock();
  RETURN_IF_ERROR(CheckStillValid(credential));
  return credential;
}

Result<Credential> Gatekeeper::Examine(const std::string& chain, const Trust& trust) const {
  const std::vector<Certificate> certificates = ParseCertificates(chain);
  if (certificates.empty()) return Unauthenticated("the client has no certificate");
  const X509& leaf = *certificates[0];
  RETURN_IF_ERROR(CheckPeriod(leaf, "the client's"));
  Credential credential{.fingerprint = Fingerprint(leaf),
                        .expires = SecondsOf(X509_get0_notAfter(&leaf))};
  const auto listed_rights = [&] {
    if (std::ranges::count(config_.relays, credential.name) > 0) return Rights::kRelay;
    return std::ranges::count(config_.admins, credential.name) > 0 ? Rights::kAdmin
                                                                   : Rights::kClient;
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
  } else {
    return Unauthenticated("no [[tls.client]] of the job is for subject {} from issuer {}",
                           NameText(X509_get_subject_name(&leaf)),
                           NameText(X509_get_issuer_name(&leaf)));
  }

  if (const Status plain = CheckClientName(credential.name); !plain.ok())
    return Unauthenticated("{}", plain.message());
  if (std::ranges::count(config_.clients, credential.name, &OutsideClient::name) > 0) {
    return Unauthenticated("the job keeps the name {} for another certificate",
                           Quoted(credential.name));
  }
  return credential;
}

Status Gatekeeper::CheckStillValid(const Credential& credential) const {
  if (std::time(nullptr) > credential.expires) {
    return Unauthenticated("the certificate of {} expired at {}", credential.name,
                           UtcText(credential.expires));
  }
  const std::lock_guard lock(mutex_);
  if (!revocations_.Covers(credential.name, credential.fingerprint, credential.issued)) return {};
  return Unauthenticated("the certificate of {} is revoked", credential.name);
}

}  // namespace fedpress
