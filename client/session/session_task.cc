// How the Session fetches the open task's model, and delivers its update.

#include <cmath>
#include <utility>

#include "client/session/app_weights.h"
#include "client/session/session.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace fedpress::internal {

Status Session::CheckUsable(const OpenTask& task) const {
  if (canceller_.cancellation().stop_requested()) return Cancelled("the client was cancelled");
  if (&task == task_.get() && !task.receipt) return {};
  return FailedPrecondition("the task of round {} has ended", task.offer.round());
}

Status Session::FetchInto(OpenTask& task, Model& weights, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckUsable(task));
  RETURN_IF_ERROR(CheckFitsJob(weights, model().manifest()));
  const auto lacks_something = [&] {
    return model().version() == 0 || !model().MissingFrozen(&weights).empty();
  };
  bool must_ask = !task.handed;
  bool has_disk_failed = false;
  // Each failed hand-over has dropped one damaged file, which the next download brings.
  for (size_t tries_left = model().manifest().size() + 1;; --tries_left) {
    while (std::exchange(must_ask, false) || lacks_something()) {
      Status outcome;
      RETURN_IF_ERROR(RetryTransfer(*transport_, retry_, stop, [&](Headway& headway) {
        outcome = Download(task, weights, headway, stop);
        // After the last round the server may have exited, and whatever the client holds will do.
        return outcome.code() == StatusCode::kUnavailable && task.EndedTheJob() ? Status()
                                                                                : outcome;
      }));
      if (!outcome.ok() && lacks_something()) return outcome;
    }
    outbox().DropRunawayResiduals(task.offer);
    Status handed = model().HandOver(weights, [&](const ManifestEntry& entry) {
      return outbox().HeadStartOf(task.offer, entry);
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

Status Session::Download(OpenTask& task, const Model& weights, Headway& headway,
                         const std::stop_token& stop) {
  v1::DownloadRequest request;
  request.set_token(task.offer.token());
  request.set_capabilities(CapabilitiesFor(task.offer, capabilities_));
  model().RestoreDownload(task.offer.version());
  model().Describe(weights, request);
  outbox().MakeRoomForDownload(task.download_bytes);
  Progress progress{Direction::kDownload};
  bool is_stale = false;
  const auto on_header = [&](const v1::DownloadHeader& header) -> Status {
    is_stale = model().DropIfStale(request, header);
    if (is_stale) return Unavailable("the download is stale");
    task.version = header.version();
    if (header.cancelled()) task.round_closed = true;
    if (!header.unchanged()) task.handed = false;
    if (header.manifest_id() != model().manifest_id()) {
      RETURN_IF_ERROR(model().CheckManifest(header.manifest_id(), AsBytes(header.manifest()),
                                            [&](const Manifest& manifest) {
                                              RETURN_IF_ERROR(checks_.CheckModel(manifest));
                                              return CheckFitsJob(weights, manifest);
                                            }));
      task.handed = false;
      RETURN_IF_ERROR(model().AdoptManifest(header.manifest_id(), AsBytes(header.manifest())));
    }
    task.offer.set_manifest_id(header.manifest_id());
    progress.bytes_done = header.skipped_bytes();
    progress.bytes_total = header.total_bytes();
    return model().Begin(request, header);
  };
  const auto on_frame = [&](ByteView frame) -> Status {
    RETURN_IF_ERROR(model().Take(frame));
    progress.bytes_done += frame.size();
    headway.NoteFrameReceived();
    if (options_.progress) options_.progress(progress);
    return {};
  };
  const Status downloaded = transport_->Download(request, on_header, on_frame, stop);
  if (is_stale) return Download(task, weights, headway, stop);
  RETURN_IF_ERROR(downloaded);
  return model().End();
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
  if (!outbox().has_update()) {
    if (!task.handed && !task.round_closed) {
      return FailedPrecondition(
          "what is submitted must come from the task's weights, so fetch them first");
    }
    const Report sent = WithFiniteMetrics(report);
    RETURN_IF_ERROR(CheckReport(sent));
    if (IsTraining(task.offer)) RETURN_IF_ERROR(CheckFitsJob(weights, model().manifest()));
    if (task.round_closed) {
      EndTask(Receipt{.reason = kTooLateReason});
      return task.receipt.value();
    }
    Status put = outbox().Put(task.offer, capabilities_, weights, sent, stop);
    if (put.code() == StatusCode::kInvalidArgument)
      outbox().DropHeadStarts(task.offer, "training from it has given values that cannot be sent");
    if (put.code() == StatusCode::kDataLoss && model().DropIfDamaged()) task.handed = false;
    RETURN_IF_ERROR(put);
  }
  RETURN_IF_ERROR(Deliver(retry_, /*until_final=*/false, stop));
  return task.receipt.value();
}

Status Session::Deliver(const RetryPolicy& retry, bool until_final, const std::stop_token& stop) {
  if (!outbox().has_update()) return {};
  v1::Receipt receipt;
  const auto is_provisional = [&] { return receipt.outcome() == v1::Receipt::PROVISIONAL; };
  bool must_wait = false;
  const auto try_once = [&](Headway& headway) -> Status {
    // A provisional receipt becomes final when the round is committed. Renew returns when the round
    // closes, which is shortly before.
    if (until_final && std::exchange(must_wait, false)) {
      if (task_->round_closed) Pause(std::chrono::milliseconds(50), stop);
      RETURN_IF_ERROR(task_->Renew(*transport_, /*at_once=*/false, stop));
    }
    ASSIGN_OR_RETURN(receipt, outbox().Send(*transport_, headway, stop));
    must_wait = is_provisional();
    return {};
  };
  Status sent;
  do {
    sent = RetryTransfer(*transport_, retry, stop, [&](Headway& headway) {
      Status tried = try_once(headway);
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
  FinishUpdate(accepted);
  RETURN_IF_ERROR(sent);
  EndTask(Receipt{accepted, receipt.reason()});
  if (receipt.outcome() == v1::Receipt::OUTDATED) last_round_is_over_ = false;
  return {};
}

}  // namespace fedpress::internal
