#include "server/transport/enrolment_gate.h"

#include <utility>
#include <variant>

#include "core/errors.h"
#include "proto/enrolment_proof.h"

namespace fedpress {
namespace {

constexpr size_t kEnrolmentThreads = 8;  // They mostly wait, for the disk or the network.
constexpr size_t kMostQueued = 1000;
constexpr size_t kMostEnrolBytes = 16 << 10;

Result<DeviceKey> ProvenKey(const v1::EnrolRequest& request) {
  const EnrolmentStatements statements(request);
  if (request.public_key().empty()) {
    for (DeviceKey& key : DeviceKey::Recover(statements.first, request.signature())) {
      if (key.HasSigned(statements.second, request.second_signature())) return std::move(key);
    }
    return Unauthenticated(
        "the device's signatures are not by one P-256 key; expected ECDSA in DER, over SHA-256");
  }
  std::optional<DeviceKey> key = DeviceKey::FromDer(request.public_key());
  if (!key) return Unauthenticated("a device enrols with a P-256 key, and this one has another");
  if (key->HasSigned(statements.first, request.signature())) return *std::move(key);
  return Unauthenticated("the signature is not by the device's key");
}

Result<Enroller::Decision> Decide(Enroller& enroller, const v1::EnrolRequest& request,
                                  const std::string& source, const std::stop_token& stop) {
  if (request.grounds_case() == v1::EnrolRequest::GROUNDS_NOT_SET)
    return InvalidArgument("expected an invitation, an ID token or a certificate");
  ASSIGN_OR_RETURN(DeviceKey key, ProvenKey(request));
  const Enroller::Applicant applicant{std::move(key), source};
  if (request.has_invitation()) return enroller.ByInvitation(applicant, request.invitation());
  if (request.has_id_token()) return enroller.ByIdToken(applicant, request.id_token(), stop);
  return enroller.Renew(applicant, request.certificate());
}

}  // namespace

EnrolmentGate::Registrar EnrolmentGate::DecideBy(Enroller& enroller) {
  return [&enroller](const v1::EnrolRequest& request, const std::string& source,
                     const std::stop_token& stop) -> Result<v1::EnrolResponse> {
    ASSIGN_OR_RETURN(const Enroller::Decision decision, Decide(enroller, request, source, stop));
    v1::EnrolResponse response;
    if (const auto* enrolled = std::get_if<Enroller::Enrolled>(&decision)) {
      response.set_certificate(enrolled->chain);
      response.set_name(enrolled->name);
      response.set_lifetime_seconds(static_cast<uint32_t>(enrolled->lifetime.count()));
    } else {
      response.set_must_enrol(std::get<Enroller::MustEnrol>(decision).reason);
    }
    return response;
  };
}

EnrolmentGate::EnrolmentGate(Admission& admission, Registrar registrar)
    : admission_(admission), registrar_(std::move(registrar)) {}

void EnrolmentGate::Handle(const Claim& claim, const v1::EnrolRequest& request,
                           v1::EnrolResponse& response,
                           const std::function<void(const Status&)>& done) {
  const Result<std::string> source = SourceOf(claim, request);
  const auto end = [this, done, who = source.ok() ? *source : claim.source](const Status& status) {
    if (!status.ok()) admission_.NoteRefusal("an enrolment", who, status);
    done(status);
  };
  if (!source.ok()) return end(source.status());
  if (const size_t bytes = request.ByteSizeLong(); bytes > kMostEnrolBytes)
    return end(InvalidArgument("an enrolment may have {} bytes, got {}", kMostEnrolBytes, bytes));
  const Status queued = Queue(*source, [this, &request, &response, end, source = *source] {
    if (closing_.stop_requested()) return end(Unavailable("the server is stopping"));
    Result<v1::EnrolResponse> answer = registrar_(request, source, closing_.get_token());
    if (answer.ok()) response = std::move(*answer);
    end(answer.status());
  });
  if (!queued.ok()) end(queued);
}

// The device's address, without a port. Only a relay may give another than its own.
Result<std::string> EnrolmentGate::SourceOf(const Claim& claim, const v1::EnrolRequest& request) {
  if (!registrar_) return FailedPrecondition("the job runs without TLS, so it has no certificates");
  if (request.forwarded_for().empty())
    return claim.link.door == Door::kGrpc ? claim.link.peer.host : claim.source;
  RETURN_IF_ERROR(admission_.Admit(claim, {Rights::kRelay}).status());
  RETURN_IF_ERROR(Within(CheckHost(request.forwarded_for()), "forwarded_for"));
  return request.forwarded_for();
}

Status EnrolmentGate::Queue(const std::string& source, std::function<void()> work) {
  const Time now = std::chrono::steady_clock::now();
  const MutexLock lock(mutex_);
  if (closing_.stop_requested()) return Unavailable("the server is stopping");
  const EnrolmentConfig& limits = admission_.config().enrolment;
  if (!of_each_address_.Allow(source, now, limits.max_per_address))
    return Unavailable("an address may enrol {} times a second", limits.max_per_address);
  if (!of_all_.Allow("", now, limits.max_per_second))
    return Unavailable("the server enrols {} devices a second", limits.max_per_second);
  if (queued_ == kMostQueued) return Unavailable("{} devices are waiting to enrol", kMostQueued);
  if (threads_ == nullptr) threads_ = std::make_unique<ThreadPool>(kEnrolmentThreads);
  ++queued_;
  threads_->Post([this, work = std::move(work)] {
    work();
    const MutexLock finished(mutex_);
    --queued_;
  });
  return {};
}

void EnrolmentGate::Drain() {
  Close();
  MutexLock lock(mutex_);
  const std::unique_ptr<ThreadPool> finishing = std::move(threads_);
  lock.Unlock();
}

}  // namespace fedpress
