#include "client/session.h"

#include "client/app_weights.h"
#include "client/credentials.h"
#include "compression/negotiation.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "proto/wire.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kPollMs = 50'000;  // Under the minute after which many proxies cut a request.

Result<Capabilities> CapabilitiesOf(const ClientOptions& options) {
  std::set<CodecId> ids;
  for (const std::string& name : options.codecs) {
    ASSIGN_OR_RETURN(const auto codec, Within(FindCodec(name, options.registry), "codecs"));
    ids.insert(codec->Info().id);
  }
  if (options.codecs.empty()) {
    for (const CodecInfo& info : options.registry.List()) ids.insert(info.id);
  }
  return Capabilities{.download = ids, .upload = ids, .features = {kPatchesFeature}};
}

void SetTimeLeft(OpenTask& task, uint64_t time_left_ms) {
  constexpr uint64_t kLongestMs = uint64_t{1} << 40;
  task.deadline =
      std::chrono::steady_clock::now() + milliseconds(std::min(time_left_ms, kLongestMs));
}

}  // namespace

Result<std::shared_ptr<Session>> Session::Create(ClientOptions options) {
  RETURN_IF_ERROR(CheckConnectionOptions(options));
  ASSIGN_OR_RETURN(const Capabilities capabilities, CapabilitiesOf(options));
  return std::shared_ptr<Session>(new Session(std::move(options), capabilities.Serialize()));
}

Session::Session(ClientOptions options, std::string capabilities)
    : registry_(options.registry),
      retry_{options.give_up_after, std::move(options.log)},
      capabilities_(std::move(capabilities)),
      connection_(options) {}

Result<std::shared_ptr<OpenTask>> Session::NextTask() {
  RETURN_IF_ERROR(Settle());
  if (task_ != nullptr) Close(*task_);
  while (true) {
    ASSIGN_OR_RETURN(v1::CheckInResponse answer, CheckIn());
    if (answer.has_finished()) return nullptr;
    if (answer.has_task()) return Open(std::move(*answer.mutable_task()));
    Pause(milliseconds(answer.come_back().after_ms()), stop_.get_token());
  }
}

Result<v1::CheckInResponse> Session::CheckIn() {
  v1::CheckInRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_capabilities(capabilities_);
  request.set_held_version(model_.VerifiedVersion());
  request.set_held_manifest_id(model_.manifest_id());
  request.set_wait_ms(kPollMs);
  v1::CheckInResponse response;
  RETURN_IF_ERROR(connection_.Retry(retry_, stop_.get_token(), [&]() -> Status {
    Result<v1::CheckInResponse> answer = connection_.CheckIn(request, stop_.get_token());
    if (answer.ok()) {
      response = *std::move(answer);
    } else if (answer.status().code() == StatusCode::kUnavailable && last_round_is_behind_) {
      response.mutable_finished();  // The server may well have exited, and has nothing more for us.
    } else {
      return answer.status();
    }
    return {};
  }));
  return response;
}

Result<std::shared_ptr<OpenTask>> Session::Open(v1::Task offer) {
  if (std::exchange(job_id_, offer.job_id()) != offer.job_id()) encoder_ = UpdateEncoder();
  const Status adopted =
      model_.AdoptManifest(offer.manifest_id(), AsBytes(offer.manifest()), registry_);
  if (!adopted.ok()) {
    connection_.Release(offer.token());
    return adopted;
  }
  auto task = std::make_shared<OpenTask>();
  task->config = FromProto(offer.config());
  SetTimeLeft(*task, offer.time_left_ms());
  for (const ManifestEntry& entry : model_.manifest()) {
    task->tensors.push_back({entry.name, entry.type, entry.role, entry.download.text,
                             entry.upload.text, entry.patch ? entry.patch->text : ""});
  }
  task->download_bytes = offer.download_bytes();
  for (const uint32_t position : model_.MissingFrozen()) {
    task->download_bytes += model_.manifest()[position].download_bytes;
  }
  task->offer = std::move(offer);

  last_round_is_behind_ = false;
  task_ = task;
  watcher_ = std::jthread([this, task](const std::stop_token& stop) { Watch(*task, stop); });
  return task;
}

// Keeps the task's place while the app trains, and learns at once when the round closes.
void Session::Watch(OpenTask& task, const std::stop_token& stop) {
  const auto renew = [&]() -> Status {
    ASSIGN_OR_RETURN(const v1::WatchResponse state, connection_.Watch(task.offer.token(), stop));
    SetTimeLeft(task, state.time_left_ms());
    if (state.cancelled()) task.round_closed = true;
    return {};
  };
  while (!task.round_closed && !cancelled() && connection_.Retry({}, stop, renew).ok()) {
  }
}

void Session::Close(const OpenTask& task) {
  if (&task != task_.get()) return;
  watcher_ = {};
  const bool is_pending = pending_ && pending_->task == task_;
  if (!task.receipt && !task.round_closed && !is_pending) connection_.Release(task.offer.token());
  if (task.EndedTheJob()) last_round_is_behind_ = true;
  task_.reset();
}

Status Session::CheckUsable(const OpenTask& task) const {
  if (cancelled()) return Cancelled("the client was cancelled");
  if (&task == task_.get()) return {};
  return FailedPrecondition("the task of round {} has ended", task.offer.round());
}

Status Session::FetchInto(OpenTask& task, Model& weights) {
  RETURN_IF_ERROR(CheckUsable(task));
  RETURN_IF_ERROR(CheckFitsJob(weights, model_.manifest()));
  if (!task.handed) {
    Status outcome;
    RETURN_IF_ERROR(connection_.Retry(retry_, stop_.get_token(), [&] {
      outcome = Download(task);
      // After the last round the server may have exited, and whatever the client holds will do.
      return outcome.code() == StatusCode::kUnavailable && task.EndedTheJob() ? Status() : outcome;
    }));
    if (!outcome.ok() && !model_.IsWhole()) return outcome;
  }
  model_.HandOver(weights);
  task.handed = true;
  return {};
}

Status Session::Download(OpenTask& task) {
  v1::DownloadRequest request;
  request.set_token(task.offer.token());
  request.set_capabilities(capabilities_);
  model_.Describe(request);
  const auto on_header = [&](const v1::DownloadHeader& header) -> Status {
    if (header.cancelled()) task.round_closed = true;
    RETURN_IF_ERROR(
        model_.AdoptManifest(header.manifest_id(), AsBytes(header.manifest()), registry_));
    return model_.Begin(request, header);
  };
  RETURN_IF_ERROR(connection_.Download(
      request, on_header, [this](ByteView frame) { return model_.Take(frame); },
      stop_.get_token()));
  return model_.End();
}

Result<Receipt> Session::Submit(OpenTask& task, const Model& weights, const Report& report) {
  if (pending_ && pending_->task.get() == &task) {
    RETURN_IF_ERROR(Settle());
    return task.receipt.value();
  }
  RETURN_IF_ERROR(CheckUsable(task));
  if (!task.handed && !task.round_closed) {
    return FailedPrecondition("an update is a change to the task's weights, so fetch them first");
  }
  RETURN_IF_ERROR(CheckReport(report));
  RETURN_IF_ERROR(CheckFitsJob(weights, model_.manifest()));
  if (task.round_closed) {
    Conclude(task, {.reason = kTooLateReason});
    return task.receipt.value();
  }
  RETURN_IF_ERROR(encoder_.Encode(model_, weights, task.offer.seed(), stop_.get_token()));

  v1::UploadHeader header;
  header.set_token(task.offer.token());
  header.set_capabilities(capabilities_);
  header.set_update_id(RandomId());
  header.set_manifest_id(model_.manifest_id());
  header.set_examples(report.examples);
  header.mutable_metrics()->insert(report.metrics.begin(), report.metrics.end());
  pending_ = Pending{task_, std::move(header)};
  RETURN_IF_ERROR(Settle());
  return task.receipt.value();
}

Status Session::Settle() {
  if (!pending_) return {};
  v1::Receipt receipt;
  Status sent = connection_.Retry(retry_, stop_.get_token(), [&]() -> Status {
    ASSIGN_OR_RETURN(receipt,
                     connection_.Upload(pending_->header, encoder_.frames(), stop_.get_token()));
    return {};
  });
  if (sent.code() == StatusCode::kUnavailable || sent.code() == StatusCode::kCancelled) return sent;
  const std::shared_ptr<OpenTask> task = pending_->task;
  pending_.reset();
  RETURN_IF_ERROR(sent);
  const bool accepted = receipt.outcome() == v1::Receipt::ACCEPTED;
  if (accepted) encoder_.Commit();
  Conclude(*task, {accepted, receipt.reason()});
  if (receipt.outcome() == v1::Receipt::OUTDATED) last_round_is_behind_ = false;
  return {};
}

void Session::Conclude(OpenTask& task, Receipt receipt) {
  task.receipt = std::move(receipt);
  last_round_is_behind_ = task.offer.round() == task.offer.rounds();
  Close(task);
}

}  // namespace fedpress::internal
