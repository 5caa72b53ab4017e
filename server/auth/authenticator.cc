#include "server/auth/authenticator.h"

#include <algorithm>
#include <iterator>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

constexpr size_t kMostRemembered = 100'000;

std::string SignatureOfFiles(const TlsConfig& config) {
  std::string signature = SignatureOfFile(config.key);
  if (config.enrolment) signature += SignatureOfFile(config.enrolment->key);
  for (const Path& path : Trust::CertificateFiles(config)) signature += SignatureOfFile(path);
  return signature;
}

size_t HeapBytesOf(const Credential& credential) {
  constexpr size_t kBytesPerText = 96;
  size_t bytes = kBytesPerText * (3 + credential.origins.size());
  for (const auto& [name, value] : credential.verified)
    bytes += kBytesPerText + name.size() + value.size();
  return bytes;
}

}  // namespace

Result<std::optional<Authenticator::Material>> Authenticator::Reload() {
  const MutexLock lock(files_mutex_);
  const std::string signature = SignatureOfFiles(config_);
  const bool is_repeat = std::exchange(signature_, signature) == signature;
  // Without any change to the files, a read may succeed later, and a certificate's period may
  // begin.
  const bool may_mend =
      outcome_ == StatusCode::kIoError || outcome_ == StatusCode::kUnauthenticated;
  if (is_repeat && !may_mend) return std::nullopt;
  const Result<std::shared_ptr<const Trust>> trust = Trust::Read(config_);
  if (std::exchange(outcome_, trust.status().code()) == trust.status().code() && is_repeat)
    return std::nullopt;
  RETURN_IF_ERROR(trust.status());
  Adopt(*trust);
  return (*trust)->material();
}

Result<std::optional<size_t>> Authenticator::ReloadRevocations() {
  const MutexLock lock(files_mutex_);
  LiveRevocations::News news = revocation_file_.Refresh(std::chrono::steady_clock::now());
  const bool has_changed = news.has_changed;
  RETURN_IF_ERROR(TakeUp(std::move(news)));
  return has_changed ? std::optional(revocation_file_.in_force().size()) : std::nullopt;
}

Result<Authenticator::Material> Authenticator::Reconfigure(TlsConfig config) {
  const MutexLock lock(files_mutex_);
  std::string signature = SignatureOfFiles(config);
  ASSIGN_OR_RETURN(const std::shared_ptr<const Trust> trust, Trust::Read(config));
  config_ = std::move(config);
  signature_ = std::move(signature);
  outcome_ = StatusCode::kOk;
  Adopt(trust);
  return trust->material();
}

void Authenticator::Adopt(std::shared_ptr<const Trust> trust) {
  std::vector<std::string> doubts;
  for (const Path& path : Trust::CertificateFiles(trust->config()))
    std::ranges::move(Trust::DoubtsAbout(path), std::back_inserter(doubts));
  const MutexLock lock(mutex_);
  std::ranges::move(doubts, std::back_inserter(warnings_));
  trust_ = std::move(trust);
  ++changes_;
  known_.Clear();
}

Status Authenticator::TakeUp(LiveRevocations::News news) {
  const MutexLock lock(mutex_);
  std::ranges::move(news.warnings, std::back_inserter(warnings_));
  if (news.has_changed) {
    revocations_ = revocation_file_.in_force();
    compared_.clear();
    ++changes_;
  }
  return news.trouble;
}

std::shared_ptr<const Trust> Authenticator::trust() const {
  const MutexLock lock(mutex_);
  return trust_;
}

std::string Authenticator::RevocationsAsToml() const {
  const MutexLock lock(mutex_);
  return revocations_.ToToml();
}

std::vector<std::string> Authenticator::TakeWarnings() {
  const MutexLock lock(mutex_);
  return std::exchange(warnings_, {});
}

Result<Credential> Authenticator::Identify(const std::string& chain) {
  const std::string hash = Sha256(chain);
  MutexLock lock(mutex_);
  Credential credential;
  if (const Credential* known = known_.Find(hash)) {
    credential = *known;
  } else {
    const std::shared_ptr<const Trust> trust = trust_;
    lock.Unlock();
    ASSIGN_OR_RETURN(credential, trust->Examine(chain));
    lock.Relock();
    SettleSpelling(credential.name);
    if (trust == trust_) known_.Put(hash, credential, HeapBytesOf(credential));
  }
  WarnOfNearMiss(credential.name);
  lock.Unlock();
  RETURN_IF_ERROR(CheckStillValid(credential));
  return credential;
}

// Certificates that spell a name differently are one client, with one place in a round. The first
// spelling stays, and not the composed one, since tasks and updates are stored under it.
void Authenticator::SettleSpelling(std::string& name) {
  if (IsEnrolledName(name)) return;
  if (spellings_.size() == kMostRemembered) spellings_.clear();
  name = spellings_.try_emplace(Composed(name), name).first->second;
}

// A misspelt revocation locks nobody out. That shows only when a client with a similar name calls.
void Authenticator::WarnOfNearMiss(const std::string& name) {
  if (revocations_.size() == 0 || compared_.size() == kMostRemembered) return;
  if (!compared_.insert(name).second) return;
  if (const std::optional<std::string> revoked = revocations_.NearMissFor(name)) {
    warnings_.push_back(fmt::format("{} revokes {}, which does not lock out the client {}",
                                    trust_->config().revoked.string(), Quoted(*revoked),
                                    Quoted(name)));
  }
}

Status Authenticator::CheckStillValid(const Credential& credential) const {
  if (std::time(nullptr) > credential.expires) {
    return Unauthenticated("the certificate of {} expired at {}", credential.name,
                           UtcText(credential.expires));
  }
  if (!IsRevoked(credential) && !IsAnyRevoked(credential.origins)) return {};
  return Unauthenticated("the certificate of {} is revoked", credential.name);
}

bool Authenticator::IsRevoked(const Credential& credential) const {
  const MutexLock lock(mutex_);
  return revocations_.CoversName(credential.name, credential.issued) ||
         revocations_.CoversCertificate(credential.fingerprint) ||
         revocations_.CoversCertificate(credential.twin_fingerprint);
}

bool Authenticator::IsAnyRevoked(std::span<const std::string> fingerprints) const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(fingerprints, [&](const std::string& one) FEDPRESS_REQUIRES(mutex_) {
    return revocations_.CoversCertificate(one);
  });
}

}  // namespace fedpress
