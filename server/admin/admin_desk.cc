#include "server/admin/admin_desk.h"

#include <optional>
#include <utility>

#include <fmt/ranges.h>
#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/host/model_export.h"
#include "server/monitor/status_report.h"
#include "server/telemetry/round_log.h"

namespace fedpress {
namespace {

using Request = v1::HostRequest;

// The action and its detail, for each call that changes something or takes a model away.
std::optional<std::pair<std::string, std::string>> ActionOf(const Request& request) {
  const auto file = [](const Request::JobFile& sent) {
    return "job file with SHA-256 " + Sha256(sent.text());
  };
  switch (request.call_case()) {
    case Request::kReload:
      return {{"reload", ""}};
    case Request::kBeginSubmit:
      return {{"begin submit", file(request.begin_submit().job_file())}};
    case Request::kFinishSubmit:
      return {{"submit", ""}};
    case Request::kUpdate:
      return {{"update", file(request.update().job_file())}};
    case Request::kPause:
      return {{"pause", ""}};
    case Request::kResume:
      return {{"resume", ""}};
    case Request::kStop:
      return {{"stop", ""}};
    case Request::kRemove:
      return {{"remove", ""}};
    case Request::kRollBack:
      return {{"rollback", fmt::format("to round {}", request.roll_back().round())}};
    case Request::kPublish:
      return {{"publish", fmt::format("round {}", request.publish().round())}};
    case Request::kExportModel:
      return {{"export", request.export_model().ShortDebugString()}};
    default:
      return std::nullopt;
  }
}

// A client would take these for a passing fault, and try elsewhere. An admin must hear them.
Status AsVerdict(const Status& status) {
  const bool is_final =
      status.code() == StatusCode::kNotFound || status.code() == StatusCode::kIoError;
  return is_final ? Status(StatusCode::kFailedPrecondition, status.message()) : status;
}

void Assign(const std::vector<std::string>& texts,
            google::protobuf::RepeatedPtrField<std::string>* field) {
  field->Assign(texts.begin(), texts.end());
}

}  // namespace

std::string Reloaded::Describe() const {
  std::vector<std::string> parts;
  if (!changed_keys.empty()) parts.push_back("changed " + Joined(changed_keys));
  if (!reopened_jobs.empty()) parts.push_back("restarted job " + Joined(reopened_jobs));
  return parts.empty() ? "nothing has changed" : fmt::format("{}", fmt::join(parts, "; "));
}

// Relays list the jobs all the time, and must not wait behind a long call.
void AdminDesk::Handle(AuditEntry admin, Request request, Reply<v1::HostResponse> reply) {
  const bool is_quick = request.has_list_jobs();
  auto work = [this, admin = std::move(admin), request = std::move(request),
               reply = std::move(reply)] {
    v1::HostResponse response;
    const Status outcome = Audited(admin, request, response);
    outcome.ok() ? reply(std::move(response)) : reply(AsVerdict(outcome));
  };
  is_quick ? work() : executor_->Post(std::move(work));
}

// The entry comes first, so that a crash cannot leave an action without one.
Status AdminDesk::Audited(AuditEntry entry, const Request& request, v1::HostResponse& response) {
  RETURN_IF_ERROR(supervisor_.CheckLeads());
  const auto action = ActionOf(request);
  if (!action) return Answer(entry.who, request, response);
  std::tie(entry.action, entry.detail) = *action;
  if (!request.has_reload()) {
    const std::optional<JobTable::Entry> job = host_.jobs().Find(request.job());
    entry.job = job ? job->name : request.job().substr(0, 200);
  }
  Record(entry);
  Status outcome = Answer(entry.who, request, response);
  entry.failure = outcome.message();
  if (!outcome.ok()) Record(entry);
  return outcome;
}

// A full disk must not keep an admin from freeing it, so the action goes ahead in any case.
void AdminDesk::Record(const AuditEntry& entry) {
  if (const Status written = AppendToAuditLog(host_.config(), entry); !written.ok()) {
    host_.log().error("the audit log lacks that {} has asked for {} of {}: {}", entry.who,
                      entry.action, Quoted(entry.job), written.message());
  }
}

Status AdminDesk::Answer(const std::string& admin, const Request& request,
                         v1::HostResponse& response) {
  switch (request.call_case()) {
    case Request::kListJobs:
      ListJobs(response);
      return {};
    case Request::kBeginSubmit: {
      ASSIGN_OR_RETURN(const uint64_t id,
                       intake_.Begin(admin, request.job(), request.begin_submit()));
      response.set_submission(id);
      return {};
    }
    case Request::kPutPart:
      return intake_.Put(request.put_part());
    case Request::kStatus:
    case Request::kWatch:
      return Report(request, response);
    case Request::kExportModel:
      return Export(request, response);
    case Request::kReadPart: {
      ASSIGN_OR_RETURN(*response.mutable_parcel(),
                       parcels_.Read(request.read_part().parcel(), request.read_part().offset()));
      return {};
    }
    default:
      return Change(request, response);
  }
}

Status AdminDesk::Change(const Request& request, v1::HostResponse& response) {
  const std::string& job = request.job();
  const auto warn = [&](const Result<std::vector<std::string>>& warnings) {
    if (warnings.ok()) Assign(*warnings, response.mutable_warnings());
    return warnings.status();
  };
  switch (request.call_case()) {
    case Request::kReload: {
      ASSIGN_OR_RETURN(const Reloaded done, reload_());
      Assign(done.changed_keys, response.mutable_changed_keys());
      Assign(done.reopened_jobs, response.mutable_reopened_jobs());
      return warn(done.warnings);
    }
    case Request::kFinishSubmit:
      return warn(intake_.Finish(request.finish_submit().submission()));
    case Request::kUpdate: {
      const Request::JobFile& file = request.update().job_file();
      const auto& hashes = request.update().model_sha256();
      return warn(
          supervisor_.Update(job, file.text(), file.origin(), {hashes.begin(), hashes.end()}));
    }
    case Request::kPause:
      return supervisor_.Pause(job);
    case Request::kResume:
      return supervisor_.Resume(job);
    case Request::kStop:
      return supervisor_.Stop(job);
    case Request::kRemove:
      return supervisor_.Remove(job);
    case Request::kPublish:
      return supervisor_.WithJob(
          job, [&](AdminApi& admins) { return admins.Publish(request.publish().round()); });
    case Request::kRollBack:
      return supervisor_.WithJob(job, [&](AdminApi& admins) -> Status {
        ASSIGN_OR_RETURN(const Rollback done, admins.RollBack(request.roll_back().round()));
        response.set_round(done.from_round);
        response.set_rollback_number(done.number);
        return {};
      });
    default:
      return FailedPrecondition("this server does not know that call");
  }
}

void AdminDesk::ListJobs(v1::HostResponse& response) const {
  for (const Supervisor::Summary& job : supervisor_.List()) {
    v1::JobSummary& listed = *response.add_jobs();
    listed.set_name(job.name);
    listed.set_id(job.id);
    listed.set_is_main(job.is_main);
    listed.set_state(job.state);
    listed.set_failure(job.failure);
    listed.set_round(job.live.committed);
    listed.set_rounds(job.live.rounds);
    listed.set_waiting_for(job.live.waiting_for);
    listed.set_has_relays(job.has_relays);
    listed.set_submitted_by(job.submitted_by);
    listed.set_submitted_at(job.submitted_at);
  }
}

Status AdminDesk::Report(const Request& request, v1::HostResponse& response) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const JobConfig> config,
                   supervisor_.ConfigOf(request.job()));
  const MutexLock lock(mutex_);
  std::erase_if(last_status_, [](const auto& entry) { return !Exists(entry.first); });
  JobStatus& status = last_status_[config->state_dir];

  if (request.has_status()) {
    const Request::Status& asked = request.status();
    StatusQuery query{static_cast<StatusQuery::Format>(asked.format())};
    if (asked.has_round()) query.round = asked.round();
    query.is_about_privacy = asked.is_about_privacy();
    ASSIGN_OR_RETURN(StatusReport report, ReportStatus(*config, query, status));
    Assign(report.warnings, response.mutable_warnings());
    *response.mutable_parcel() = parcels_.Offer(std::move(report.text));
    return {};
  }
  std::optional<StatusNews::Cursor> after;
  if (const Request::Watch& watch = request.watch(); watch.has_after())
    after = {watch.after().events(), watch.after().rollbacks()};
  ASSIGN_OR_RETURN(const StatusNews news, ReportNews(*config, after, status));
  v1::News& told = *response.mutable_news();
  told.set_lines(news.lines);
  told.set_progress(news.progress);
  told.set_is_over(news.is_over);
  told.mutable_cursor()->set_events(news.cursor.events);
  told.mutable_cursor()->set_rollbacks(news.cursor.rollbacks);
  return {};
}

// The mapping outlives the file's name.
Status AdminDesk::Export(const Request& request, v1::HostResponse& response) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const JobConfig> config,
                   supervisor_.ConfigOf(request.job()));
  const Request::Export& asked = request.export_model();
  ExportQuery query{.best = asked.best(), .trainable = asked.trainable()};
  if (asked.has_round()) query.round = asked.round();
  if (asked.has_before_rollback()) query.before_rollback = asked.before_rollback();

  RETURN_IF_ERROR(MakeDirectories(ScratchArea(host_.config())));
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(ScratchArea(host_.config())));
  const Path path = scratch.path() / "model.safetensors";
  ASSIGN_OR_RETURN(const Exported exported, ExportModel(*config, query, path));
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  ASSIGN_OR_RETURN(Mapping contents, file.Map());
  *response.mutable_parcel() = parcels_.Offer(std::move(contents));
  response.set_round(exported.round);
  if (!exported.warning.empty()) response.add_warnings(exported.warning);
  return {};
}

void AdminDesk::Sweep() {
  const Time now = std::chrono::steady_clock::now();
  intake_.Sweep(now);
  parcels_.Sweep(now);
}

}  // namespace fedpress
