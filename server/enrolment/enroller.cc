#include "server/enrolment/enroller.h"

#include <algorithm>
#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/enrolment/id_token.h"

namespace fedpress {

Status Enroller::Check(const EnrolmentConfig& config) {
  for (const ProviderConfig& provider : config.providers) {
    if (provider.ca)
      RETURN_IF_ERROR(Within(ReadCertificates(*provider.ca).status(), "{}", provider.where));
  }
  return {};
}

Enroller::Enroller(EnrolmentConfig config, const Authenticator& authenticator, Path ledger_folder,
                   Lease* lease, spdlog::logger& log)
    : authenticator_(authenticator),
      ledger_folder_(std::move(ledger_folder)),
      lease_(lease),
      log_(log) {
  Reconfigure(std::move(config));
}

void Enroller::Reconfigure(EnrolmentConfig config) {
  auto next = std::make_shared<Settings>(Settings{std::move(config)});
  // A provider may be down just now, so the keys that are known of it are kept.
  const std::shared_ptr<const Settings> before = settings() ? settings() : next;
  for (const ProviderConfig& provider : next->config.providers) {
    const auto same = std::ranges::find_if(before->providers, [&](const auto& keys) {
      ProviderConfig known = keys->config();
      known.where = provider.where;
      return known == provider;
    });
    next->providers.push_back(
        same != before->providers.end() ? *same : std::make_shared<ProviderKeys>(provider));
  }
  if (!next->providers.empty() && !authenticator_.trust()->enrolment_authority())
    log_.warn("no ID token can be used until `fedpress invite --sign-in` has turned enrolment on");
  const MutexLock lock(mutex_);
  settings_ = std::move(next);
}

std::shared_ptr<const Enroller::Settings> Enroller::settings() const {
  const MutexLock lock(mutex_);
  return settings_;
}

Result<std::shared_ptr<const Trust>> Enroller::EnrollingTrust() const {
  std::shared_ptr<const Trust> trust = authenticator_.trust();
  const std::optional<EnrolmentAuthority>& authority = trust->enrolment_authority();
  if (!authority)
    return Unauthenticated("the server enrols no devices; `fedpress invite` turns that on");
  // Devices wait for the operator to replace it, and lose nothing meanwhile.
  if (authenticator_.IsAnyRevoked(std::array{Fingerprint(*authority->certificate())})) {
    return Unavailable(
        "the server's enrolment authority is revoked; `fedpress renew --enrolment` replaces it");
  }
  return trust;
}

Result<Ledger*> Enroller::OpenLedger() {
  const MutexLock lock(ledger_mutex_);
  if (ledger_ != nullptr) return ledger_.get();
  ASSIGN_OR_RETURN(ledger_, Ledger::Open(ledger_folder_, lease_, std::time(nullptr)));
  if (const size_t damaged = ledger_->damaged_records(); damaged > 0) {
    log_.warn("{} had {}; each may let an invitation be used once too often",
              ledger_folder_.string(), Counted(damaged, "damaged record"));
  }
  return ledger_.get();
}

Result<Invitation> Enroller::Verify(const std::string& text, const Trust& trust,
                                    std::set<std::string>& vouched_by) const {
  ASSIGN_OR_RETURN(SealedInvitation sealed, SealedInvitation::Open(text));
  const Invitation& invitation = sealed.terms;
  std::vector<std::string> fingerprints;
  if (sealed.signer != trust.enrolment_authority().value().pem()) {
    auto earlier = trust.ExamineAuthority(ParseCertificates(sealed.signer));
    if (!earlier) return Unauthenticated("the invitation is for another server");
    fingerprints = *std::move(earlier);
    vouched_by.insert(fingerprints.begin(), fingerprints.end());
  }
  fingerprints.push_back(Revocations::FingerprintOfInvitation(invitation.id));
  if (authenticator_.IsAnyRevoked(fingerprints))
    return Unauthenticated("invitation {} is revoked", invitation.id);
  if (std::time(nullptr) >= invitation.expires)
    return Unauthenticated("invitation {} expired at {}", invitation.id,
                           UtcText(invitation.expires));
  return std::move(sealed.terms);
}

Status Enroller::CheckNotRevoked(const Credential& credential) const {
  if (!authenticator_.IsRevoked(credential)) return {};
  return Unauthenticated("the certificate of {} is revoked", credential.name);
}

Result<Enroller::Decision> Enroller::ByInvitation(const Applicant& applicant,
                                                  const std::string& text) {
  ASSIGN_OR_RETURN(const auto trust, EnrollingTrust());
  std::set<std::string> vouched_by;
  ASSIGN_OR_RETURN(const Invitation invitation, Verify(text, *trust, vouched_by));
  const Grant grant{.name = DeviceName(applicant.key),
                    .invitation = invitation.id,
                    .enrolled_at = std::time(nullptr),
                    .attributes = invitation.attributes,
                    .vouched_by = std::move(vouched_by)};
  RETURN_IF_ERROR(CheckNotRevoked({.name = grant.name}));
  const Result<Ledger*> ledger = OpenLedger();
  const Result<uint64_t> used =
      ledger.ok() ? (*ledger)->Use(invitation, applicant.key) : ledger.status();
  if (used.status().code() == StatusCode::kUnauthenticated) return used.status();
  if (!used.ok())
    return Unavailable("the server cannot record the invitation's use: {}",
                       used.status().message());
  return Issue(*trust, grant, applicant,
               fmt::format("enrolled {} by invitation {}, with {} of {} used", grant.name,
                           invitation.id, *used, invitation.uses));
}

Result<Enroller::Decision> Enroller::ByIdToken(const Applicant& applicant, const std::string& token,
                                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const auto trust, EnrollingTrust());
  const std::time_t now = std::time(nullptr);
  ASSIGN_OR_RETURN(const SignedInUser user, VerifyIdToken(token, settings()->providers, now, stop));
  const Grant grant{.name = UserName(user.issuer, user.subject),
                    .provider = user.issuer,
                    .enrolled_at = now,
                    .attributes = user.attributes};
  RETURN_IF_ERROR(CheckNotRevoked({.name = grant.name}));
  return Issue(*trust, grant, applicant,
               fmt::format("enrolled {} as subject {} of {}", grant.name, Quoted(user.subject),
                           user.issuer));
}

Result<Enroller::Decision> Enroller::Renew(const Applicant& applicant, const std::string& chain) {
  ASSIGN_OR_RETURN(const auto trust, EnrollingTrust());
  const std::vector<Certificate> certificates = trust->Parse(chain);
  if (certificates.empty() || DeviceKey::Of(*certificates[0]) != applicant.key)
    return MustEnrol{"the device has no certificate for its key"};
  const Result<Trust::Enrolled> enrolled = trust->ExamineForRenewal(certificates);
  if (!enrolled.ok()) return MustEnrol{enrolled.status().message()};
  RETURN_IF_ERROR(CheckNotRevoked(enrolled->credential));
  if (const Status renewable = CheckRenewable(*enrolled); !renewable.ok())
    return MustEnrol{renewable.message()};
  return Issue(*trust, enrolled->grant, applicant, "renewed " + enrolled->grant.name);
}

Status Enroller::CheckRenewable(const Trust::Enrolled& enrolled) const {
  const auto& [credential, grant] = enrolled;
  const std::shared_ptr<const Settings> current = settings();
  const EnrolmentConfig& config = current->config;
  const std::time_t now = std::time(nullptr);
  if (authenticator_.IsAnyRevoked(credential.origins))
    return Unauthenticated("the invitation or the authority of {} is revoked", grant.name);
  if (now - credential.expires > config.renewal_grace.count()) {
    return Unauthenticated("the certificate of {} expired at {}, too long ago to be renewed",
                           grant.name, UtcText(credential.expires));
  }
  if (grant.provider.empty()) return {};
  const auto provider =
      std::ranges::find(config.providers, grant.provider, &ProviderConfig::issuer);
  if (provider == config.providers.end())
    return Unauthenticated("the server no longer takes users of {}", Quoted(grant.provider));
  if (now - grant.enrolled_at < provider->sign_in_every.count()) return {};
  return Unauthenticated("{} has to sign in again", grant.name);
}

Result<Enroller::Decision> Enroller::Issue(const Trust& trust, const Grant& grant,
                                           const Applicant& applicant,
                                           const std::string& event) const {
  const std::time_t now = std::time(nullptr);
  ASSIGN_OR_RETURN(EnrolmentAuthority::Issued issued,
                   trust.enrolment_authority().value().Issue(
                       grant, applicant.key, settings()->config.certificate_lifetime));
  log_.info("{}, from {}, until {}", event, applicant.source, UtcText(issued.expires));
  return Enrolled{grant.name, std::move(issued.chain), std::chrono::seconds(issued.expires - now)};
}

}  // namespace fedpress
