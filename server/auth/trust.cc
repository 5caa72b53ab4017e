#include "server/auth/trust.h"

#include <algorithm>
#include <utility>

#include <openssl/x509v3.h>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/names.h"
#include "server/auth/revocations.h"

namespace fedpress {
namespace {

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

Credential Nameless(const X509& leaf) {
  return {.fingerprint = Fingerprint(leaf),
          .expires = SecondsOf(X509_get0_notAfter(&leaf)),
          .twin_fingerprint = TwinFingerprint(leaf)};
}

bool HasEnrolmentAuthority(const std::vector<Certificate>& certificates) {
  return std::ranges::any_of(certificates,
                             [](const Certificate& link) { return IsEnrolmentAuthority(*link); });
}

}  // namespace

Result<std::shared_ptr<const Trust>> Trust::Read(TlsConfig config) {
  std::shared_ptr<Trust> trust(new Trust(std::move(config)));
  RETURN_IF_ERROR(trust->ReadServer());
  RETURN_IF_ERROR(trust->ReadOwnAuthorities());
  RETURN_IF_ERROR(trust->ReadOutsideAuthorities());
  return trust;
}

Status Trust::ReadServer() {
  const std::string& where = config_.where.at("certificate");
  RETURN_IF_ERROR(CheckExists(config_.certificate, where));
  RETURN_IF_ERROR(CheckExists(config_.key, config_.where.at("key")));
  ASSIGN_OR_RETURN(material_.server,
                   Within(Identity::Read(config_.certificate, config_.key), "{}", where));
  return Within(CheckPeriod(*ParseCertificate(material_.server.certificate), "the server's"), "{}",
                where);
}

// A relay has no files of an enrolment authority, but finds its certificate in tls.ca.
Status Trust::ReadOwnAuthorities() {
  if (config_.ca) {
    RETURN_IF_ERROR(CheckExists(*config_.ca, config_.where.at("ca")));
    ASSIGN_OR_RETURN(own_pem_, Within(ReadOwnAuthority(*config_.ca), "{}", config_.where.at("ca")));
  }
  material_.authorities = own_pem_;
  if (const auto& files = config_.enrolment; files && Exists(files->certificate)) {
    ASSIGN_OR_RETURN(enrolment_, Within(EnrolmentAuthority::Read(files->certificate, files->key,
                                                                 StoreOf(own_pem_)),
                                        "{}", files->where));
    own_pem_ += enrolment_->pem();
  }
  own_ = StoreOf(own_pem_);
  material_.is_enrolling = HasEnrolmentAuthority(ParseCertificates(own_pem_));
  return {};
}

Status Trust::ReadOutsideAuthorities() {
  for (const OutsideClient& client : config_.clients) {
    if (outside_.contains(client.ca)) continue;
    ASSIGN_OR_RETURN(const std::string pem,
                     Within(ReadOutsideAuthority(client.ca), "{}", client.where));
    outside_.emplace(client.ca, StoreOf(pem));
    outside_pem_[client.ca] = pem;
    material_.authorities += pem;
  }
  return {};
}

std::set<Path> Trust::CertificateFiles(const TlsConfig& config) {
  std::set<Path> files = {config.ca.value_or(Path()), config.certificate};
  for (const OutsideClient& client : config.clients) files.insert(client.ca);
  if (config.enrolment) files.insert(config.enrolment->certificate);
  return files;
}

std::vector<std::string> Trust::DoubtsAbout(const Path& path) {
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

std::vector<std::string> Trust::Authorities() const {
  std::vector<std::string> authorities = {own_pem_};
  for (const OutsideClient& client : config_.clients)
    authorities.push_back(outside_pem_.at(client.ca));
  return authorities;
}

std::vector<CertificateInForce> Trust::Certificates() const {
  std::vector<CertificateInForce> all;
  const auto add = [&](const char* role, const X509& certificate) {
    all.push_back({role, NameText(X509_get_subject_name(&certificate)),
                   SecondsOf(X509_get0_notAfter(&certificate))});
  };
  for (const Certificate& link : ParseCertificates(material_.server.certificate))
    add("server", *link);
  for (const Certificate& link : ParseCertificates(own_pem_))
    add(IsEnrolmentAuthority(*link) ? "enrolment authority" : "authority", *link);
  for (const auto& [file, pem] : outside_pem_) {
    for (const Certificate& link : ParseCertificates(pem)) add("outside authority", *link);
  }
  return all;
}

std::vector<Certificate> Trust::Parse(std::string_view chain) const {
  if (!enrolment_ || !chain.ends_with(enrolment_->pem())) return ParseCertificates(chain);
  chain.remove_suffix(enrolment_->pem().size());
  std::vector<Certificate> certificates = ParseCertificates(chain);
  certificates.push_back(enrolment_->certificate());
  return certificates;
}

Result<Credential> Trust::Examine(const std::string& chain) const {
  const std::vector<Certificate> certificates = Parse(chain);
  if (certificates.empty()) return Unauthenticated("the client has no certificate");
  const X509& leaf = *certificates[0];
  RETURN_IF_ERROR(CheckPeriod(leaf, "the client's"));
  // This comes before the rules, so that none can give an enrolled device another name.
  const std::vector<Certificate> own_path = VerifiedPath(own_, certificates);
  if (HasEnrolmentAuthority(own_path)) {
    ASSIGN_OR_RETURN(Enrolled enrolled, ExamineEnrolled(own_path));
    return std::move(enrolled.credential);
  }
  const auto rule = std::ranges::find_if(config_.clients, [&](const OutsideClient& client) {
    return HasAll(X509_get_subject_name(&leaf), client.subject) &&
           HasAll(X509_get_issuer_name(&leaf), client.issuer) &&
           IsSignedBy(outside_.at(client.ca), certificates);
  });
  if (rule != config_.clients.end()) return ExamineOutside(*rule, leaf);
  if (!own_path.empty()) return ExamineOwn(leaf);
  if (std::ranges::none_of(
          outside_, [&](const auto& entry) { return IsSignedBy(entry.second, certificates); }))
    return WhyUnsigned(certificates);
  return Unauthenticated("no [[tls.client]] of the job is for subject {} from issuer {}",
                         NameText(X509_get_subject_name(&leaf)),
                         NameText(X509_get_issuer_name(&leaf)));
}

Result<Credential> Trust::ExamineOutside(const OutsideClient& rule, const X509& leaf) const {
  Credential credential = Nameless(leaf);
  credential.name = rule.name;
  if (!rule.IsPattern()) {
    credential.rights = ListedRights(credential.name);
    return credential;
  }
  ASSIGN_OR_RETURN(const std::string common_name, CommonName(leaf));
  credential.name.replace(credential.name.find(OutsideClient::kCommonName),
                          OutsideClient::kCommonName.size(), common_name);
  if (IsEnrolledName(credential.name))
    return Unauthenticated("the job keeps the name {} for enrolment", Quoted(credential.name));
  RETURN_IF_ERROR(CheckIsFree(credential.name));
  return credential;
}

Result<Credential> Trust::ExamineOwn(const X509& leaf) const {
  Credential credential = Nameless(leaf);
  ASSIGN_OR_RETURN(credential.name, CommonName(leaf));
  credential.issued = IssueTime(leaf);
  if (HasUnit(leaf, kAdminUnit)) credential.rights = Rights::kAdmin;
  if (HasUnit(leaf, kRelayUnit)) credential.rights = Rights::kRelay;
  if (credential.rights != Rights::kClient && credential.rights != ListedRights(credential.name)) {
    return Unauthenticated("the job does not list {} in tls.{}", Quoted(credential.name),
                           credential.rights == Rights::kAdmin ? "admins" : "relays");
  }
  RETURN_IF_ERROR(CheckIsFree(credential.name));
  return credential;
}

Result<Trust::Enrolled> Trust::ExamineEnrolled(const std::vector<Certificate>& path) const {
  if (path.size() != 3 || !IsEnrolmentAuthority(*path[1]))
    return Unauthenticated(
        "the client's certificate is not from an enrolment authority of the job");
  Enrolled enrolled{Nameless(*path[0])};
  ASSIGN_OR_RETURN(enrolled.grant, Grant::In(*path[0]));
  RETURN_IF_ERROR(CheckIsFree(enrolled.grant.name));
  Credential& credential = enrolled.credential;
  credential.name = enrolled.grant.name;
  credential.verified = enrolled.grant.attributes;
  credential.origins = {Fingerprint(*path[1]), TwinFingerprint(*path[1])};
  std::set<std::string>& earlier = enrolled.grant.vouched_by;
  if (enrolment_ && X509_cmp(path[1].get(), enrolment_->certificate().get()) != 0)
    earlier.insert(credential.origins.begin(), credential.origins.end());
  credential.origins.insert(credential.origins.end(), earlier.begin(), earlier.end());
  if (!enrolled.grant.invitation.empty())
    credential.origins.push_back(Revocations::FingerprintOfDevices(enrolled.grant.invitation));
  return enrolled;
}

Result<Trust::Enrolled> Trust::ExamineForRenewal(const std::vector<Certificate>& chain) const {
  const std::time_t last_valid = SecondsOf(X509_get0_notAfter(chain[0].get())) - 1;
  return ExamineEnrolled(VerifiedPath(own_, chain, std::min(std::time(nullptr), last_valid)));
}

std::optional<std::vector<std::string>> Trust::ExamineAuthority(
    const std::vector<Certificate>& chain) const {
  if (chain.size() != 1 || !IsEnrolmentAuthority(*chain[0]) ||
      VerifiedPath(own_, chain).size() != 2)
    return std::nullopt;
  return std::vector{Fingerprint(*chain[0]), TwinFingerprint(*chain[0])};
}

Rights Trust::ListedRights(const std::string& name) const {
  if (HasName(config_.relays, name)) return Rights::kRelay;
  return HasName(config_.admins, name) ? Rights::kAdmin : Rights::kClient;
}

Status Trust::CheckIsFree(const std::string& name) const {
  if (const Status plain = CheckClientName(name); !plain.ok())
    return Unauthenticated("{}", plain.message());
  if (!config_.KeepsName(name)) return {};
  return Unauthenticated("the job keeps the name {} for another certificate", Quoted(name));
}

}  // namespace fedpress
