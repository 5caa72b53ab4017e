// How the Session asks for work, and takes or declines what it is offered.

#include <algorithm>
#include <utility>

#include "client/session/first_model.h"
#include "client/session/session.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kPollMs = 50'000;  // Under the minute after which many proxies cut a request.
constexpr milliseconds kComeBackWhileProvisional(5000);
constexpr milliseconds kGiveUpSingleCheckInAfter(6000);  // Time to try a new connection.

}  // namespace

Result<Session::Answer> Session::CheckIn(bool wait, const std::stop_token& stop) {
  if (wait || retry_.give_up_after) return Ask(wait, retry_, stop);
  Result<Answer> answer = Ask(wait, {kGiveUpSingleCheckInAfter, retry_.log}, stop);
  // A server that says when to try again has answered all that an app which asks once needs.
  if (answer.status().code() == StatusCode::kUnavailable && transport_->retry_after().count() > 0)
    return Answer{.come_back_after = transport_->retry_after()};
  return answer;
}

Result<Session::Answer> Session::Ask(bool wait, const RetryPolicy& retry,
                                     const std::stop_token& stop) {
  RETURN_IF_ERROR(Deliver(retry, /*until_final=*/wait, stop));
  if (outbox().has_update()) return Answer{.come_back_after = kComeBackWhileProvisional};
  ASSIGN_OR_RETURN(const bool is_at_limit, round_limit_.IsReached());
  const bool wants_its_job = options_.job == kAnyJob || options_.job == jobs_.name();
  if (task_ != nullptr && (task_is_with_app_ || is_at_limit || !wants_its_job)) Release("", stop);
  if (is_at_limit) {
    Log(LogLevel::kWarning, round_limit_.Refusal().message());
    return Answer{.finished = true};
  }
  if (task_ != nullptr) RETURN_IF_ERROR(ResumeTask(retry, stop));
  while (task_ == nullptr) {
    // Also after a call that has timed out, since asking early gains nothing.
    const auto left = come_back_at_ - std::chrono::steady_clock::now();
    if (wait && left.count() > 0) Pause(std::chrono::ceil<milliseconds>(left), stop);
    ASSIGN_OR_RETURN(v1::CheckInResponse answer, Poll(wait, retry, stop));
    const milliseconds pause(answer.come_back().after_ms());
    // What a brief ask is told says nothing of a long poll, which a small job would hold.
    absence_ = wait ? pause : milliseconds(0);
    come_back_at_ = std::chrono::steady_clock::now() + absence_;
    if (answer.has_task()) {
      RETURN_IF_ERROR(Accept(std::move(*answer.mutable_task()), answer.job(), stop));
    } else if (answer.has_finished() || !wait) {
      return Answer{.finished = answer.has_finished(), .come_back_after = pause};
    }
  }
  last_round_is_over_ = false;
  task_is_with_app_ = true;
  Watch();
  return Answer{task_};
}

// The server denies a call either because the task was issued under another client name, or because
// it refuses the client altogether. A ping tells which. In the second case the task and its update
// are kept, since they are good again once the credentials are put right.
bool Session::IsTaskForAnotherName(const Status& answer, const std::stop_token& stop) {
  return answer.code() == StatusCode::kPermissionDenied && transport_->Ping(stop).ok();
}

// Asks the server about a task that the app has left open, in this run or an earlier one, and ends
// the task if it can no longer be done.
Status Session::ResumeTask(const RetryPolicy& retry, const std::stop_token& stop) {
  const Status asked = Retry(*transport_, retry, stop,
                             [&] { return task_->Renew(*transport_, /*at_once=*/true, stop); });
  const bool has_new_name = IsTaskForAnotherName(asked, stop);
  if (!has_new_name) RETURN_IF_ERROR(asked);
  if (has_new_name || task_->round_closed) {
    EndTask({});
    return {};
  }
  task_->resumed = true;
  const Status usable = CheckOffer(task_->offer);
  if (usable.ok()) return {};
  const std::shared_ptr<const OpenTask> task = task_;
  Release(usable.message(), stop);
  return Decline(task->offer, task->job, usable);
}

Result<v1::CheckInResponse> Session::Poll(bool wait, const RetryPolicy& retry,
                                          const std::stop_token& stop) {
  v1::CheckInRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_held_version(model().VerifiedVersion());
  request.set_held_manifest_id(model().manifest_id());
  request.mutable_attributes()->insert(options_.attributes.begin(), options_.attributes.end());
  request.set_wait_ms(wait ? kPollMs : 0);
  request.set_job(options_.job);
  request.mutable_declined_jobs()->Assign(declined_jobs_.begin(), declined_jobs_.end());
  RetryPolicy paced = retry;
  if (wait) paced.usual_absence = absence_;
  v1::CheckInResponse response;
  RETURN_IF_ERROR(Retry(*transport_, paced, stop, [&]() -> Status {
    Result<v1::CheckInResponse> answer = CheckInOnce(request, stop);
    if (answer.ok()) {
      response = *std::move(answer);
      return CheckIsForNamedJob(response, stop);
    }
    if (answer.status().code() != StatusCode::kUnavailable || !last_round_is_over_)
      return answer.status();
    response.mutable_finished();  // The server may well have exited, and has nothing more for us.
    return {};
  }));
  return response;
}

// Another server, which does not know the short form, may have taken the address over.
Result<v1::CheckInResponse> Session::CheckInOnce(v1::CheckInRequest& request,
                                                 const std::stop_token& stop) {
  const bool is_short = !short_capabilities_.empty();
  request.set_capabilities(is_short ? short_capabilities_ : capabilities_);
  Result<v1::CheckInResponse> answer = transport_->CheckIn(request, stop);
  if (answer.ok() && answer->has_task()) short_capabilities_ = answer->task().short_capabilities();
  if (!is_short || answer.status().code() != StatusCode::kInvalidArgument) return answer;
  short_capabilities_.clear();
  return CheckInOnce(request, stop);
}

// A server that knows no names answers for its only job, which may be any.
Status Session::CheckIsForNamedJob(const v1::CheckInResponse& answer, const std::stop_token& stop) {
  if (options_.job.empty() || options_.job == kAnyJob || !answer.job().empty()) return {};
  if (answer.has_task()) ReleaseLease(answer.task(), "", *transport_, stop);
  return FailedPrecondition(
      "the client asks for the job {}, but the server is of a version that knows no names of jobs; "
      "update the server, or name no job",
      Quoted(options_.job));
}

// A client that takes any job goes on without one that it cannot do. For any other client that is
// a failure; and so it is if the server has only that job, or offers it again.
Status Session::Decline(const v1::Task& offer, const std::string& job, const Status& why) {
  if (options_.job != kAnyJob || job.empty() ||
      std::ranges::count(declined_jobs_, offer.job_id()) > 0)
    return why;
  declined_jobs_.push_back(offer.job_id());
  Log(LogLevel::kWarning, fmt::format("declined the job {}: {}", Quoted(job), why.message()));
  return {};
}

Status Session::CheckOffer(const v1::Task& offer) {
  RETURN_IF_ERROR(checks_.CheckKindOf(offer));
  RETURN_IF_ERROR(checks_.CheckPrivacyOf(offer));
  return model().CheckManifest(offer.manifest_id(), AsBytes(offer.manifest()),
                               std::bind_front(&TaskChecks::CheckModel, &checks_));
}

// An offer that is refused leaves all that the client holds as it was.
Status Session::Accept(v1::Task offer, const std::string& job, const std::stop_token& stop) {
  if (const Status usable = CheckOffer(offer); !usable.ok()) {
    ReleaseLease(offer, usable.message(), *transport_, stop);
    return Decline(offer, job, usable);
  }
  const bool switches = offer.job_id() != folder_.job_id();
  if (Status entered = jobs_.Enter(offer.job_id(), job); !entered.ok()) {
    ReleaseLease(offer, "", *transport_, stop);
    return entered;
  }
  RETURN_IF_ERROR(model().AdoptManifest(offer.manifest_id(), AsBytes(offer.manifest())));
  checks_.NoteAccepted(offer);
  offer.clear_manifest();
  model().ForgetHandOvers();
  // The check-in has claimed another job's model, so the server did not know of the one held.
  if (switches && model().VerifiedVersion() != 0) offer.mutable_first_model()->clear_patched_id();
  ChooseBase(offer);
  task_ = std::make_shared<OpenTask>(std::move(offer), jobs_.name(), model(), folder_);
  SaveTask();
  return {};
}

// Settles what the task's download builds on, alike in the run that took it and in a later one.
void Session::ChooseBase(v1::Task& offer) {
  model().DropIfDueForFreshStart();
  if (options_.first_model.empty()) return;
  const v1::FirstModel& first = offer.first_model();
  if (const Status used = UseFirstModel(options_.first_model, first, model()); !used.ok()) {
    Log(LogLevel::kWarning, fmt::format("the download cannot build on all of {}: {}",
                                        ToUtf8(options_.first_model), used.message()));
  }
  if (model().builds_on(first.patched_id())) offer.set_download_bytes(first.download_bytes());
}

}  // namespace fedpress::internal
