#include "client/session/session.h"

#include <algorithm>
#include <cmath>

#include "client/session/app_weights.h"
#include "client/session/first_model.h"
#include "client/transport/connection_options.h"
#include "compression/negotiation.h"
#include "core/crypto.h"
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

constexpr const char* kTaskFile = "task";
constexpr const char* kTrustedMark = "trusted";

// A digest of the options by which the client verifies its server.
std::string TrustIdOf(const ClientOptions& options) {
  return options.insecure && options.ca.empty() ? "insecure"
                                                : Sha256(options.server_name + "\n" + options.ca);
}

Result<Capabilities> CapabilitiesOf(const ClientOptions& options) {
  Capabilities able = Capabilities::Full(options.registry);
  if (!options.codecs.empty()) able.download.clear();
  for (const std::string& name : options.codecs) {
    ASSIGN_OR_RETURN(const auto codec, Within(FindCodec(name, options.registry), "codecs"));
    able.download.insert(codec->Info().id);
  }
  able.upload = able.download;
  if (!options.first_model.empty()) {
    RETURN_IF_ERROR(Within(File::Open(options.first_model).status(), "first_model"));
    able.features.insert(kFirstModelFeature);
  }
  if (options.kinds.empty()) return InvalidArgument("kinds: expected at least one kind of task");
  able.trains = std::ranges::count(options.kinds, TaskKind::kTrain) > 0;
  able.evaluates = std::ranges::count(options.kinds, TaskKind::kEvaluate) > 0;
  return able;
}

}  // namespace

Result<std::unique_ptr<Session>> Session::Create(ClientOptions options,
                                                 const TransportFactory& make_transport) {
  RETURN_IF_ERROR(CheckConnectionOptions(options));
  RETURN_IF_ERROR(CheckAttributes(options.attributes));
  ASSIGN_OR_RETURN(const Capabilities capabilities, CapabilitiesOf(options));
  ASSIGN_OR_RETURN(
      StateFolder folder,
      StateFolder::Open(options.state_dir, [log = options.log](const std::string& warning) {
        if (log) log(LogLevel::kWarning, warning);
      }));
  ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport, make_transport(options));
  std::unique_ptr<Session> session(new Session(std::move(options), capabilities.Serialize(),
                                               std::move(folder), std::move(transport)));
  session->Restore();
  RETURN_IF_ERROR(session->folder_.FinishLoading());
  return session;
}

Session::Session(ClientOptions options, std::string capabilities, StateFolder folder,
                 std::unique_ptr<Transport> transport)
    : options_(std::move(options)),
      retry_{options_.give_up_after, options_.log},
      capabilities_(std::move(capabilities)),
      transport_(std::move(transport)),
      folder_(std::move(folder)),
      model_(folder_, options_.registry),
      checks_(options_, folder_),
      round_limit_(options_, folder_),
      outbox_(options_, folder_, model_, round_limit_) {}

void Session::Log(LogLevel level, std::string_view message) const {
  if (options_.log) options_.log(level, message);
}

void Session::Restore() {
  const Result<std::vector<std::string>> trusted = folder_.Marks(kTrustedMark);
  folder_knows_credentials_work_ =
      trusted.ok() && std::ranges::count(*trusted, TrustIdOf(options_)) > 0;
  if (folder_knows_credentials_work_) transport_->NoteCredentialsWork();

  if (folder_.Has(kTaskFile)) LoadState();
  const bool has_task = folder_.Load(kTaskFile, [this](StateReader& reader) -> Status {
    v1::Task offer;
    if (!offer.ParseFromString(reader.Text())) return DataLoss("it holds no task");
    if (offer.manifest_id() != model_.manifest_id()) return DataLoss("its manifest is gone");
    const bool is_handed = model_.RestoreHandOvers(reader);
    if (!is_handed && model_.version() != offer.version()) ChooseBase(offer);
    task_ = std::make_shared<OpenTask>(std::move(offer), model_);
    task_->handed = is_handed;
    if (task_->handed) task_->version = model_.version();
    return {};
  });
  if (!has_task) return EndTask({});
  // The run that took the task may have asked for less privacy than this one. If so, its update is
  // dropped here, and the next check-in gives the task back.
  if (const Status offered = checks_.CheckPrivacyOf(task_->offer); !offered.ok()) {
    Log(LogLevel::kWarning,
        "nothing is sent for the task that an earlier run left: " + offered.message());
    return outbox_.Finish(/*accepted=*/false);
  }
  if (!outbox_.RestoreUpdate(task_->offer)) EndTask({});
}

void Session::LoadState() {
  model_.LoadValues();
  outbox_.LoadResiduals();
  is_loaded_ = true;
}

// These are as large as the model, so a client loads them only once it has a task.
Status Session::LoadStateOnce() {
  if (is_loaded_) return {};
  folder_.BeginLoading();
  LoadState();
  Status loaded = folder_.FinishLoading();
  is_loaded_ = loaded.ok();
  return loaded;
}

// A failure to save this is harmless: the next run just fails at once, and does not retry, if it
// cannot verify the server.
void Session::RememberWorkingCredentials() {
  if (folder_knows_credentials_work_ || !transport_->credentials_work()) return;
  folder_knows_credentials_work_ = folder_.SetMark(kTrustedMark, TrustIdOf(options_)).ok();
}

void Session::Watch() {
  watcher_ = StartWatcher(task_, *transport_, canceller_.cancellation(), options_.sign != nullptr);
}

void Session::OnServerSilent() {
  Log(LogLevel::kWarning, "the server has not answered; the next call makes a new connection");
  // The watcher's long poll is still on the old connection, so it starts again.
  if (watcher_.joinable()) Watch();
}

void Session::SaveTask() const {
  folder_.Save(kTaskFile, [this](StateWriter& writer) {
    writer.Text(task_->offer.SerializeAsString());
    model_.SaveHandOvers(writer);
  });
}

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
  if (outbox_.has_update()) return Answer{.come_back_after = kComeBackWhileProvisional};
  ASSIGN_OR_RETURN(const bool is_at_limit, round_limit_.IsReached());
  if (task_ != nullptr && (task_is_with_app_ || is_at_limit)) Release("", stop);
  if (is_at_limit) {
    Log(LogLevel::kWarning, round_limit_.Refusal().message());
    return Answer{.finished = true};
  }
  if (task_ != nullptr) RETURN_IF_ERROR(ResumeTask(retry, stop));
  while (task_ == nullptr) {
    ASSIGN_OR_RETURN(v1::CheckInResponse answer, Poll(wait, retry, stop));
    const milliseconds pause(answer.come_back().after_ms());
    if (answer.has_task()) {
      RETURN_IF_ERROR(Accept(std::move(*answer.mutable_task()), stop));
    } else if (answer.has_finished() || !wait) {
      return Answer{.finished = answer.has_finished(), .come_back_after = pause};
    } else {
      Pause(pause, stop);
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
  Status usable = CheckOffer(task_->offer);
  if (!usable.ok()) Release(usable.message(), stop);
  return usable;
}

Result<v1::CheckInResponse> Session::Poll(bool wait, const RetryPolicy& retry,
                                          const std::stop_token& stop) {
  v1::CheckInRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_held_version(model_.VerifiedVersion());
  request.set_held_manifest_id(model_.manifest_id());
  request.mutable_attributes()->insert(options_.attributes.begin(), options_.attributes.end());
  request.set_wait_ms(wait ? kPollMs : 0);
  v1::CheckInResponse response;
  RETURN_IF_ERROR(Retry(*transport_, retry, stop, [&]() -> Status {
    Result<v1::CheckInResponse> answer = CheckInOnce(request, stop);
    if (answer.ok()) {
      response = *std::move(answer);
    } else if (answer.status().code() == StatusCode::kUnavailable && last_round_is_over_) {
      response.mutable_finished();  // The server may well have exited, and has nothing more for us.
    } else {
      return answer.status();
    }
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

Status Session::CheckOffer(const v1::Task& offer) {
  RETURN_IF_ERROR(checks_.CheckKindOf(offer));
  RETURN_IF_ERROR(checks_.CheckPrivacyOf(offer));
  return model_.CheckManifest(offer.manifest_id(), AsBytes(offer.manifest()),
                              std::bind_front(&TaskChecks::CheckModel, &checks_));
}

// An offer that is refused leaves all that the client holds as it was.
Status Session::Accept(v1::Task offer, const std::stop_token& stop) {
  if (Status usable = CheckOffer(offer); !usable.ok()) {
    ReleaseLease(offer, usable.message(), *transport_, stop);
    return usable;
  }
  if (Status loaded = LoadStateOnce(); !loaded.ok()) {
    ReleaseLease(offer, "", *transport_, stop);
    return loaded;
  }
  if (offer.job_id() != folder_.job_id()) {
    folder_.SwitchJob(offer.job_id());
    outbox_.Forget();
  }
  RETURN_IF_ERROR(model_.AdoptManifest(offer.manifest_id(), AsBytes(offer.manifest())));
  checks_.NoteAccepted(offer);
  offer.clear_manifest();
  model_.ForgetHandOvers();
  ChooseBase(offer);
  task_ = std::make_shared<OpenTask>(std::move(offer), model_);
  SaveTask();
  return {};
}

// Settles what the task's download builds on, alike in the run that took it and in a later one.
void Session::ChooseBase(v1::Task& offer) {
  model_.DropIfDueForFreshStart();
  if (options_.first_model.empty()) return;
  const v1::FirstModel& first = offer.first_model();
  if (const Status used = UseFirstModel(options_.first_model, first, model_); !used.ok()) {
    Log(LogLevel::kWarning, fmt::format("the download cannot build on all of {}: {}",
                                        ToUtf8(options_.first_model), used.message()));
  }
  if (model_.builds_on(first.patched_id())) offer.set_download_bytes(first.download_bytes());
}

Status Session::GiveBack(const OpenTask& task) {
  if (&task != task_.get() || AwaitsFinalReceipt()) return {};
  if (outbox_.may_have_arrived()) {
    return FailedPrecondition(
        "the task of round {} cannot be given back, since the server may already have its update; "
        "the next submit or check-in finishes delivering it",
        task.offer.round());
  }
  Release("", {});
  return {};
}

std::optional<PendingUpdate> Session::pending() const {
  if (!outbox_.has_update()) return std::nullopt;
  return PendingUpdate{task_->offer.round(), outbox_.update_bytes(), AwaitsFinalReceipt()};
}

// An update that a relay has taken will almost surely count, and so must go into the residuals.
void Session::DiscardPending() {
  if (!outbox_.has_update()) return;
  if (!AwaitsFinalReceipt()) return Release("", {});
  outbox_.Finish(/*accepted=*/true);
  EndTask(task_->receipt);
}

void Session::Leave(const OpenTask& task) {
  if (&task != task_.get() || AwaitsFinalReceipt()) return;
  if (!folder_.enabled() && !outbox_.has_update()) return Release("", {});
  watcher_ = {};
  task_is_with_app_ = false;
}

// Ends the open task and any update of it, and frees its place.
void Session::Release(std::string_view reason, const std::stop_token& stop) {
  watcher_ = {};
  const std::shared_ptr<OpenTask> task = task_;
  task->given_back = true;
  EndTask({});  // First, so that a crash cannot bring the update back.
  if (!task->round_closed) ReleaseLease(task->offer, reason, *transport_, stop);
}

void Session::EndTask(std::optional<Receipt> receipt) {
  watcher_ = {};
  if (task_ != nullptr) {
    last_round_is_over_ = task_->offer.is_last() && (receipt || task_->round_closed);
    task_->receipt = std::move(receipt);
  }
  folder_.Drop(kTaskFile);
  outbox_.Finish(/*accepted=*/false);
  task_.reset();
  task_is_with_app_ = false;
}

Status Session::CheckUsable(const OpenTask& task) const {
  if (canceller_.cancellation().stop_requested()) return Cancelled("the client was cancelled");
  if (&task == task_.get() && !task.receipt) return {};
  return FailedPrecondition("the task of round {} has ended", task.offer.round());
}

Status Session::FetchInto(OpenTask& task, Model& weights, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckUsable(task));
  RETURN_IF_ERROR(CheckFitsJob(weights, model_.manifest()));
  const auto lacks_something = [&] {
    return model_.version() == 0 || !model_.MissingFrozen(&weights).empty();
  };
  bool must_ask = !task.handed;
  bool has_disk_failed = false;
  // Each failed hand-over has dropped one damaged file, which the next download brings.
  for (size_t tries_left = model_.manifest().size() + 1;; --tries_left) {
    while (std::exchange(must_ask, false) || lacks_something()) {
      Status outcome;
      RETURN_IF_ERROR(Retry(*transport_, retry_, stop, [&] {
        outcome = Download(task, weights, stop);
        // After the last round the server may have exited, and whatever the client holds will do.
        return outcome.code() == StatusCode::kUnavailable && task.EndedTheJob() ? Status()
                                                                                : outcome;
      }));
      if (!outcome.ok() && lacks_something()) return outcome;
    }
    outbox_.DropRunawayResiduals(task.offer);
    Status handed = model_.HandOver(weights, [&](const ManifestEntry& entry) {
      return outbox_.HeadStartOf(task.offer, entry);
    });
    if (handed.ok()) break;
    if (tries_left == 0 ||
        (handed.code() == StatusCode::kIoError && std::exchange(has_disk_failed, true)))
      return handed;
  }
  task.handed = true;
  SaveTask();
  return {};
}

Status Session::Download(OpenTask& task, const Model& weights, const std::stop_token& stop) {
  v1::DownloadRequest request;
  request.set_token(task.offer.token());
  request.set_capabilities(CapabilitiesFor(task.offer, capabilities_));
  model_.RestoreDownload(task.offer.version());
  model_.Describe(weights, request);
  outbox_.MakeRoomForDownload(task.download_bytes);
  Progress progress{Direction::kDownload};
  bool is_stale = false;
  const auto on_header = [&](const v1::DownloadHeader& header) -> Status {
    is_stale = model_.DropIfStale(request, header);
    if (is_stale) return Unavailable("the download is stale");
    task.version = header.version();
    if (header.cancelled()) task.round_closed = true;
    if (!header.unchanged()) task.handed = false;
    if (header.manifest_id() != model_.manifest_id()) {
      RETURN_IF_ERROR(model_.CheckManifest(header.manifest_id(), AsBytes(header.manifest()),
                                           [&](const Manifest& manifest) {
                                             RETURN_IF_ERROR(checks_.CheckModel(manifest));
                                             return CheckFitsJob(weights, manifest);
                                           }));
      task.handed = false;
      RETURN_IF_ERROR(model_.AdoptManifest(header.manifest_id(), AsBytes(header.manifest())));
    }
    task.offer.set_manifest_id(header.manifest_id());
    progress.bytes_done = header.skipped_bytes();
    progress.bytes_total = header.total_bytes();
    return model_.Begin(request, header);
  };
  const auto on_frame = [&](ByteView frame) -> Status {
    RETURN_IF_ERROR(model_.Take(frame));
    progress.bytes_done += frame.size();
    if (options_.progress) options_.progress(progress);
    return {};
  };
  const Status downloaded = transport_->Download(request, on_header, on_frame, stop);
  if (is_stale) return Download(task, weights, stop);
  RETURN_IF_ERROR(downloaded);
  return model_.End();
}

// A metric that is undefined on this client's data, as an AUC may be, must not cost it its update.
Report Session::WithFiniteMetrics(Report report) const {
  std::erase_if(report.metrics, [this](const auto& metric) {
    if (std::isfinite(metric.second)) return false;
    Log(LogLevel::kWarning,
        fmt::format("metric {} is {}, and is left out", Quoted(metric.first), metric.second));
    return true;
  });
  return report;
}

Result<Receipt> Session::Submit(OpenTask& task, const Model& weights, const Report& report,
                                const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckUsable(task));
  if (!outbox_.has_update()) {
    if (!task.handed && !task.round_closed) {
      return FailedPrecondition(
          "what is submitted must come from the task's weights, so fetch them first");
    }
    const Report sent = WithFiniteMetrics(report);
    RETURN_IF_ERROR(CheckReport(sent));
    if (IsTraining(task.offer)) RETURN_IF_ERROR(CheckFitsJob(weights, model_.manifest()));
    if (task.round_closed) {
      EndTask(Receipt{.reason = kTooLateReason});
      return task.receipt.value();
    }
    Status put = outbox_.Put(task.offer, capabilities_, weights, sent, stop);
    if (put.code() == StatusCode::kInvalidArgument)
      outbox_.DropHeadStarts(task.offer, "training from it has given values that cannot be sent");
    if (put.code() == StatusCode::kDataLoss && model_.DropIfDamaged()) task.handed = false;
    RETURN_IF_ERROR(put);
  }
  RETURN_IF_ERROR(Deliver(retry_, /*until_final=*/false, stop));
  return task.receipt.value();
}

Status Session::Deliver(const RetryPolicy& retry, bool until_final, const std::stop_token& stop) {
  if (!outbox_.has_update()) return {};
  v1::Receipt receipt;
  const auto is_provisional = [&] { return receipt.outcome() == v1::Receipt::PROVISIONAL; };
  bool must_wait = false;
  const auto try_once = [&]() -> Status {
    // A provisional receipt becomes final when the round is committed. Renew returns when the round
    // closes, which is shortly before.
    if (until_final && std::exchange(must_wait, false)) {
      if (task_->round_closed) Pause(milliseconds(50), stop);
      RETURN_IF_ERROR(task_->Renew(*transport_, /*at_once=*/false, stop));
    }
    ASSIGN_OR_RETURN(receipt, outbox_.Send(*transport_, stop));
    must_wait = is_provisional();
    return {};
  };
  Status sent;
  do {
    sent = Retry(*transport_, retry, stop, [&] {
      Status tried = try_once();
      // A relay that has taken the update and has finished the job may well have exited.
      if (tried.code() != StatusCode::kUnavailable || !task_->receipt || !task_->EndedTheJob())
        return tried;
      receipt.set_outcome(v1::Receipt::ACCEPTED);
      return Status();
    });
  } while (sent.ok() && until_final && is_provisional());
  if (sent.ok() && is_provisional()) {
    // The watcher goes on, so that it sees the round close however long the app is away.
    task_->receipt = Receipt{.accepted = true, .provisional = true};
    return {};
  }
  const bool is_undecided =
      sent.code() == StatusCode::kUnavailable || sent.code() == StatusCode::kCancelled ||
      sent.code() == StatusCode::kUnauthenticated ||
      (sent.code() == StatusCode::kPermissionDenied && !IsTaskForAnotherName(sent, stop));
  if (is_undecided) return sent;
  const bool accepted = sent.ok() && receipt.outcome() == v1::Receipt::ACCEPTED;
  if (task_->receipt && !accepted) {
    Log(LogLevel::kInfo,
        fmt::format("the update that a relay took for round {} was not counted: {}",
                    task_->offer.round(), sent.ok() ? receipt.reason() : sent.message()));
  }
  outbox_.Finish(accepted);
  RETURN_IF_ERROR(sent);
  EndTask(Receipt{accepted, receipt.reason()});
  if (receipt.outcome() == v1::Receipt::OUTDATED) last_round_is_over_ = false;
  return {};
}

}  // namespace fedpress::internal
