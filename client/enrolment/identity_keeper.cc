#include "client/enrolment/identity_keeper.h"

#include <algorithm>
#include <utility>

#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "proto/enrolment_proof.h"

namespace fedpress::internal {
namespace {

// Shares of a certificate's life.
constexpr double kEarliestRenewal = 0.5;
constexpr double kRenewalSpread = 0.1;  // So that devices that enrolled together drift apart.
constexpr double kPauseAfterFailure = 0.02;

}  // namespace

IdentityKeeper::IdentityKeeper(ClientOptions options, WireTransport& wire)
    : options_(std::move(options)), wire_(wire), folder_(options_.state_dir) {}

Status IdentityKeeper::Load() {
  key_ = options_.key;
  if (key_.empty() && !options_.sign) {
    ASSIGN_OR_RETURN(key_, folder_.LoadOrMakeKey());
    if (!folder_.enabled() && !options_.invitation.empty()) {
      Log(OnThread::kOfApp, LogLevel::kWarning,
          "without a state folder, each new client is a new device, and uses the invitation again");
    }
  }
  Result<std::optional<HeldCertificate>> stored = folder_.LoadCertificate();
  if (stored.status().code() == StatusCode::kIoError) return stored.status();
  if (!stored.ok()) {
    Log(OnThread::kOfApp, LogLevel::kWarning,
        "the client has to enrol again: " + stored.status().message());
  } else if (std::optional<HeldCertificate>& held = *stored;
             held && (key_.empty() || CheckKeyPair({held->chain}, {key_}).ok())) {
    Adopt(*std::move(held));
  }
  return {};
}

std::shared_ptr<const EnrolledIdentity> IdentityKeeper::identity() {
  const MutexLock lock(mutex_);
  return identity_;
}

bool IdentityKeeper::IsPast(double share_of_life, Clock::time_point now) {
  return !held_ || now - held_->obtained_at >= held_->lifetime * share_of_life;
}

Status IdentityKeeper::Refresh(OnThread thread, const std::stop_token& stop) {
  const Clock::time_point now = Clock::now();
  MutexLock lock(mutex_);
  if (!IsPast(renew_at_, now)) return {};
  const bool has_expired = IsPast(1, now);
  // This also keeps the other thread from renewing at the same time.
  while (!has_expired && IsPast(renew_at_, now))
    renew_at_ = std::min(1.0, renew_at_ + kPauseAfterFailure);
  lock.Unlock();
  Status obtained = Obtain(thread, stop);
  if (obtained.ok() || has_expired || stop.stop_requested()) return obtained;
  Log(thread, LogLevel::kWarning,
      "the certificate is still valid, but could not be renewed: " + Quoted(obtained.message()));
  return {};
}

Result<bool> IdentityKeeper::Replace(const std::shared_ptr<const EnrolledIdentity>& used,
                                     OnThread thread, const std::stop_token& stop) {
  MutexLock lock(mutex_);
  if (identity_ != used) return true;
  if (is_on_trial_ && !IsPast(kEarliestRenewal, Clock::now())) return false;
  lock.Unlock();
  RETURN_IF_ERROR(Obtain(thread, stop));
  lock.Relock();
  is_on_trial_ = true;
  return true;
}

void IdentityKeeper::NoteAccepted() {
  const MutexLock lock(mutex_);
  is_on_trial_ = false;
}

Status IdentityKeeper::Obtain(OnThread thread, const std::stop_token& stop) {
  v1::EnrolResponse answer;
  if (const std::shared_ptr<const EnrolledIdentity> old = identity()) {
    v1::EnrolRequest request;
    request.set_certificate(old->certificate);
    ASSIGN_OR_RETURN(answer, Ask(std::move(request), stop));
  }
  const bool is_renewed = !answer.certificate().empty();
  if (!is_renewed) {
    ASSIGN_OR_RETURN(answer, EnrolAnew(answer.must_enrol(), thread, stop));
  }
  HeldCertificate certificate{PlainPem(answer.certificate()), Clock::now(),
                              std::chrono::seconds(answer.lifetime_seconds())};
  if (certificate.chain.empty() || certificate.lifetime.count() == 0 ||
      !(key_.empty() || CheckKeyPair({certificate.chain}, {key_}).ok()))
    return Unavailable("the server has given no usable certificate for the client's key");
  if (const Status saved = folder_.Save(certificate); !saved.ok())
    Log(thread, LogLevel::kWarning,
        "the certificate will not survive a restart: " + saved.message());
  Adopt(std::move(certificate));
  Log(thread, LogLevel::kInfo,
      (is_renewed ? "renewed the certificate of " : "enrolled as ") + Quoted(answer.name()));
  return {};
}

// `why` is the server's reason for not renewing, if it was asked to.
Result<v1::EnrolResponse> IdentityKeeper::EnrolAnew(const std::string& why, OnThread thread,
                                                    const std::stop_token& stop) {
  const auto refusal = [&](const std::string& cause) {
    return Unauthenticated("{}{}{}", why, why.empty() ? "" : ", and ", cause);
  };
  v1::EnrolRequest request;
  if (!options_.invitation.empty()) {
    request.set_invitation(options_.invitation);
  } else if (thread == OnThread::kOfSdk) {
    return refusal("the app's next call will ask for an ID token");
  } else if (const Result<std::string> token = options_.id_token(); !token.ok()) {
    return refusal("the app has given no ID token: " + token.status().message());
  } else if (FindInvalidUtf8(*token) != std::string_view::npos) {
    return refusal("the app's ID token is not text");
  } else {
    request.set_id_token(*token);
  }
  Result<v1::EnrolResponse> answer = Ask(std::move(request), stop);
  if (answer.status().code() == StatusCode::kUnauthenticated)
    return refusal(answer.status().message());
  return answer;
}

// A keystore does not show its public key, so it signs twice instead.
Result<v1::EnrolResponse> IdentityKeeper::Ask(v1::EnrolRequest request,
                                              const std::stop_token& stop) {
  const EnrolmentStatements statements(request);
  const EnrolledIdentity bare{.key = key_};
  const Signer sign = SignerOf(options_, bare);
  ASSIGN_OR_RETURN(*request.mutable_signature(), sign(statements.first));
  if (key_.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_second_signature(), sign(statements.second));
  } else {
    request.set_public_key(PublicKeyOf(key_).value_or(""));
  }
  Result<v1::EnrolResponse> answer = wire_.Enrol(request, stop);
  const StatusCode code = answer.status().code();
  if (answer.ok() || code == StatusCode::kUnavailable || code == StatusCode::kCancelled)
    return answer;
  // The session would take any other code for a verdict on its update, and drop that.
  return Status(StatusCode::kUnauthenticated, answer.status().message());
}

void IdentityKeeper::Adopt(HeldCertificate certificate) {
  const MutexLock lock(mutex_);
  identity_ = std::make_shared<EnrolledIdentity>(EnrolledIdentity{certificate.chain, key_});
  renew_at_ = kEarliestRenewal +
              kRenewalSpread * static_cast<double>(Hash64(certificate.chain) % 1000) / 1000;
  held_ = std::move(certificate);
  wire_.UseIdentity(*identity_);
}

void IdentityKeeper::Log(OnThread thread, LogLevel level, const std::string& message) const {
  if (thread == OnThread::kOfApp && options_.log) options_.log(level, message);
}

}  // namespace fedpress::internal
