#include "server/host/supervisor.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/auth/names.h"
#include "server/host/start_up.h"

namespace fedpress {
namespace {

bool HasSameSettings(const JobConfig& a, const JobConfig& b) {
  return a.job_tables == b.job_tables && a.keep_checkpoints == b.keep_checkpoints &&
         a.tls.relays == b.tls.relays && (a.tls.relays.empty() || a.document == b.document);
}

Status MoveFolder(const Path& from, const Path& to) {
  RETURN_IF_ERROR(MakeDirectories(to.parent_path()));
  RETURN_IF_ERROR(ReplaceWith(to, from));
  return SyncDirectory(from.parent_path());
}

}  // namespace

Supervisor::Supervisor(Host& host, JobConfig main, Lease* lease) : host_(host), lease_(lease) {
  Keep({.label = {.name = main.name, .is_main = true},
        .config = std::make_shared<const JobConfig>(std::move(main)),
        .lease = {std::shared_ptr<void>(), lease}});
}

// The jobs go before their leases.
Supervisor::~Supervisor() {
  for (const Record& record : Records())
    host_.jobs().Close(record.label, Unavailable("the server is stopping"));
}

Result<Supervisor::Record> Supervisor::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto is_main = [](const auto& entry) { return entry.second.label.is_main; };
  const auto found =
      name.empty() ? std::ranges::find_if(records_, is_main) : records_.find(Composed(name));
  if (found != records_.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(records_.size());
  for (const auto& [key, record] : records_) names.push_back(record.label.name);
  return FailedPrecondition("the server has no job named {}{}", Quoted(name),
                            Suggestion(name, names));
}

std::vector<Supervisor::Record> Supervisor::Records() const {
  const MutexLock lock(mutex_);
  std::vector<Record> records;
  records.reserve(records_.size());
  for (const auto& [name, record] : records_) records.push_back(record);
  return records;
}

void Supervisor::Keep(const Record& record) {
  const MutexLock lock(mutex_);
  records_[Composed(record.label.name)] = record;
}

// The pointer's key comes from the folder, so a later job of the same name never finds it.
Supervisor::Record Supervisor::RecordOf(Submission submission) const {
  Record record{.label = {.name = submission.name}};
  if (lease_ != nullptr) record.lease = lease_->ForJob(submission.folder.filename());
  record.submission = std::move(submission);
  return record;
}

Path Supervisor::StateDirOf(const Record& record) const {
  return record.submission ? record.submission->state_dir() : host_.config().state_dir;
}

bool Supervisor::IsRunning(const Record& record) const {
  return host_.jobs().Named(record.label.name).ok();
}

Status Supervisor::OpenAll() {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(const Record main, Find(""));
  const Result<std::vector<Path>> folders = ListDirectory(JobsFolder(host_.config()));
  if (Status opened = Open(main, *main.config); !opened.ok()) {
    if (!IsLoss(opened) || !folders.ok() || folders->empty()) return opened;
    Fail(main, opened);
  }
  RETURN_IF_ERROR(folders.status());
  Discard(ScratchArea(host_.config()));
  for (const Path& folder : *folders) RETURN_IF_ERROR(OpenSubmitted(folder));
  return {};
}

// A folder that cannot be listed under its job's name is listed under its own, so that it can be
// removed. This fails only once the lease is lost.
Status Supervisor::OpenSubmitted(const Path& folder) {
  Result<Submission> submission = Submission::Read(folder);
  if (submission.ok() && Find(submission->name).ok()) {
    submission = FailedPrecondition("{} holds a second job named {}", folder.string(),
                                    Quoted(submission->name));
  }
  const Record record =
      RecordOf(submission.ok() ? *submission : Submission{folder, folder.filename()});
  Status opened =
      Open(record, submission.ok() ? submission->ReadConfig(host_.config()) : submission.status());
  if (opened.code() == StatusCode::kUnavailable) return opened;
  if (!opened.ok()) Fail(record, opened);
  return {};
}

Status Supervisor::Open(Record record, Result<JobConfig> config) {
  if (config.ok()) record.config = std::make_shared<const JobConfig>(*config);
  Keep(record);
  RETURN_IF_ERROR(config.status());
  ASSIGN_OR_RETURN(
      std::unique_ptr<Job> job,
      OpenJob(*std::move(config), host_.ResourcesFor(record.label), record.lease.get()));
  if (record.label.is_main) host_.SetAdminSecret(job->api().admin_secret);
  host_.jobs().Run(record.label, std::move(job));
  return {};
}

// With its id, the job's clients keep their updates until it is back.
void Supervisor::Fail(const Record& record, const Status& why) {
  JobTable::Label label = record.label;
  if (const Result<Record> latest = Find(label.name); latest.ok() && latest->config != nullptr)
    label.eligibility = {latest->config, &latest->config->eligibility};
  const Result<Snapshot> remains = Snapshot::Salvage(StateDirOf(record));
  if (remains.ok()) {
    label.id = remains->job.id;
    const Result<std::string> key = remains->ReadText(remains->job.token_key);
    if (label.is_main && key.ok()) host_.SetAdminSecret(AdminSecret(*key));
  }
  host_.log().error("job {} has failed, and waits for `fedpress resume`: {}", label.name,
                    why.message());
  host_.jobs().Close(label, Unavailable("the job has failed, and waits for its admin"),
                     why.message());
}

Status Supervisor::Reopen(const Record& record) {
  host_.jobs().Close(record.label, Unavailable("the job is restarting"));
  Result<JobConfig> config = record.config != nullptr
                                 ? Result<JobConfig>(*record.config)
                                 : record.submission.value().ReadConfig(host_.config());
  Status opened = Open(record, std::move(config));
  if (!opened.ok()) Fail(record, opened);
  return opened;
}

// If the job does not open with `config`, it goes on as it was.
Status Supervisor::Switch(const Record& record, JobConfig config) {
  host_.jobs().Close(record.label, Unavailable("the job is restarting"));
  Status opened = Open(record, std::move(config));
  if (!opened.ok()) std::ignore = Reopen(record);
  return opened;
}

Status Supervisor::CloseDamaged() {
  const auto damage_of = [this](const Record& record) {
    const Result<JobHandle> job = host_.jobs().Named(record.label.name);
    return job.ok() ? (*job)->view().damage() : Status();
  };
  const std::vector<Record> records = Records();
  for (const Record& record : records) {
    if (damage_of(record).ok()) continue;
    const MutexLock turn(turn_);
    if (Status damage = damage_of(record); !damage.ok()) {
      if (records.size() == 1) return damage;
      Fail(record, damage);
    }
  }
  const bool is_any_left = std::ranges::any_of(
      host_.jobs().List(), [](const JobTable::Entry& entry) { return entry.failure.empty(); });
  return is_any_left ? Status() : host_.CheckNoneHasFailed();
}

Status Supervisor::CheckLeads() const {
  if (lease_ == nullptr || lease_->SeemsHeld()) return {};
  return Unavailable("this server is no longer the leader");
}

std::vector<Supervisor::Summary> Supervisor::List() const {
  std::vector<Summary> summaries;
  for (const JobTable::Entry& entry : host_.jobs().List()) {
    const Result<Record> record = Find(entry.name);
    if (!record.ok()) continue;
    Summary& summary = summaries.emplace_back(Summary{entry});
    if (entry.job != nullptr) summary.live = entry.job->view().status();
    summary.state = entry.State();
    summary.failure = entry.failure;
    summary.has_relays = record->config == nullptr || !record->config->tls.relays.empty();
    if (const auto& submission = record->submission) {
      summary.submitted_by = submission->submitted_by;
      summary.submitted_at = submission->submitted_at;
    }
  }
  return summaries;
}

Result<std::shared_ptr<const JobConfig>> Supervisor::ConfigOf(const std::string& name) const {
  ASSIGN_OR_RETURN(const Record record, Find(name));
  if (record.config != nullptr) return record.config;
  return FailedPrecondition("the job's file cannot be used; `fedpress jobs` says why");
}

Status Supervisor::CheckMayAdd(const std::string& name) const {
  RETURN_IF_ERROR(CheckJobName(name));
  if (Find(name).ok()) {
    return FailedPrecondition(
        "the server has a job named {} already. Set another job.name, or change that job with "
        "--update",
        Quoted(name));
  }
  const size_t most = host_.config().submissions.max_jobs;
  if (Records().size() <= most) return {};
  return FailedPrecondition("submissions.max_jobs allows {}", Counted(most, "submitted job"));
}

Status Supervisor::Add(Submission submission) {
  const MutexLock turn(turn_);
  RETURN_IF_ERROR(CheckMayAdd(submission.name));
  RETURN_IF_ERROR(Confirm());
  const Path folder = JobsFolder(host_.config()) / submission.folder.filename();
  RETURN_IF_ERROR(MoveFolder(std::exchange(submission.folder, folder), folder));
  const Record record = RecordOf(submission);
  Status opened = Open(record, submission.ReadConfig(host_.config()));
  // The next leader may be running the job already.
  if (!opened.ok() && Confirm().ok()) std::ignore = Erase(record);
  return opened;
}

Result<std::vector<std::string>> Supervisor::Update(const std::string& name,
                                                    const std::string& text,
                                                    const std::string& origin,
                                                    const std::vector<std::string>& model_hashes) {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(const Record record, Find(name));
  if (!record.submission) {
    return FailedPrecondition(
        "{} is the job that the server was started with; edit its file, and run `fedpress reload`",
        record.label.name);
  }
  if (!model_hashes.empty()) RETURN_IF_ERROR(record.submission->CheckHasModel(model_hashes));
  ASSIGN_OR_RETURN(JobConfig config, record.submission->ConfigFrom(text, origin, host_.config()));
  ASSIGN_OR_RETURN(std::vector<std::string> warnings, CheckJobQuietly(config));

  // The file comes first, since a restart must not go back on settings that clients have seen.
  const Path file = record.submission->folder / Submission::kJobFile;
  const Result<std::string> before = ReadFile(file, SIZE_MAX);
  RETURN_IF_ERROR(Confirm());
  RETURN_IF_ERROR(WriteFile(file, text));
  if (Status switched = Switch(record, std::move(config)); !switched.ok()) {
    if (before.ok() && Confirm().ok()) RETURN_IF_ERROR(WriteFile(file, *before));
    return switched;
  }
  return warnings;
}

Status Supervisor::Use(const Record& record, const std::function<Status(AdminApi&)>& act) {
  const std::optional<JobTable::Entry> entry = host_.jobs().Find(record.label.name);
  if (entry && entry->job != nullptr) return act(entry->job->api().admins);
  return FailedPrecondition("the job has failed: {}", entry ? entry->failure : "");
}

Status Supervisor::WithJob(const std::string& name, const std::function<Status(AdminApi&)>& act) {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(const Record record, Find(name));
  return Use(record, act);
}

Status Supervisor::Pause(const std::string& name) {
  return WithJob(name, [](AdminApi& admins) { return admins.SetPaused(true); });
}

Status Supervisor::Resume(const std::string& name) {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(Record record, Find(name));
  const Path marker = StateDirOf(record) / kStoppedFile;
  if (Exists(marker) || !IsRunning(record)) {
    RETURN_IF_ERROR(Confirm());
    if (Exists(marker)) RETURN_IF_ERROR(SetMarker(marker, false));
    if (record.submission && !IsRunning(record)) record.config = nullptr;  // It may be mended.
    RETURN_IF_ERROR(Reopen(record));
  }
  return Use(record, [](AdminApi& admins) { return admins.SetPaused(false); });
}

Status Supervisor::Stop(const std::string& name) {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(const Record record, Find(name));
  RETURN_IF_ERROR(Use(record, [this](AdminApi& /*admins*/) { return Confirm(); }));
  RETURN_IF_ERROR(SetMarker(StateDirOf(record) / kStoppedFile, true));
  return Reopen(record);
}

Status Supervisor::Remove(const std::string& name) {
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(const Record record, Find(name));
  if (!record.submission) {
    return FailedPrecondition(
        "{} is the job that the server was started with, and can only be stopped",
        record.label.name);
  }
  if (const Result<JobHandle> job = host_.jobs().Named(name);
      job.ok() && (*job)->view().round()->kind != OpenRound::Kind::kFinished)
    return FailedPrecondition("the job is not finished; run `fedpress stop` first");
  RETURN_IF_ERROR(Confirm());
  return Erase(record);
}

// The folder leaves the jobs' in one step, so that a crash leaves no half of a job.
Status Supervisor::Erase(const Record& record) {
  const Path& folder = record.submission.value().folder;
  const Path doomed = ScratchArea(host_.config()) / folder.filename();
  host_.jobs().Close(record.label, Unavailable("the job is being removed"));
  if (Status moved = MoveFolder(folder, doomed); !moved.ok()) {
    Fail(record, moved);
    return moved;
  }
  host_.jobs().Remove(record.label.name);
  MutexLock lock(mutex_);
  records_.erase(Composed(record.label.name));
  lock.Unlock();
  Discard(doomed);
  if (record.lease != nullptr) std::ignore = record.lease->DropPointer();
  return {};
}

Result<std::vector<std::string>> Supervisor::Reload(
    const JobConfig& main, const std::function<Status(const HostConfig&)>& switch_host) {
  const MutexLock turn(turn_);
  std::vector<std::pair<Record, JobConfig>> changes;
  for (const Record& record : Records()) {
    if (record.label.is_main && main.name != record.label.name)
      return FailedPrecondition("only a restart can change job.name");
    Result<JobConfig> config = record.submission ? record.submission->ReadConfig(main) : main;
    if (config.ok() && IsRunning(record) && HasSameSettings(*config, *record.config)) continue;
    const Status sound = config.ok() ? CheckJobQuietly(*config).status() : config.status();
    if (sound.ok()) changes.emplace_back(record, *std::move(config));
    // A job that has failed already must not keep the others from changing.
    if (!sound.ok() && IsRunning(record))
      return record.submission ? Within(sound, "job {}", record.label.name) : sound;
  }

  const HostConfig& earlier = host_.config();
  RETURN_IF_ERROR(switch_host(main));
  std::vector<std::string> reopened;
  std::vector<Record> to_undo;
  for (auto& [record, config] : changes) {
    const bool was_running = IsRunning(record);
    const Status switched = Switch(record, std::move(config));
    if (switched.ok()) reopened.push_back(record.label.name);
    if (!was_running) continue;
    if (!switched.ok()) {
      for (const Record& changed : to_undo) std::ignore = Reopen(changed);
      RETURN_IF_ERROR(switch_host(earlier));
      return Within(switched, "job {}", record.label.name);
    }
    to_undo.push_back(record);
  }
  return reopened;
}

}  // namespace fedpress
