#include "server/process/relay.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <spdlog/logger.h>

#include "client/session/retry.h"
#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"
#include "server/host/submissions.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kListingPeriod = 500ms;
constexpr auto kRetryPause = 2s;

JobTable::Label LabelOf(const v1::JobSummary& job) { return {job.name(), job.id(), job.is_main()}; }

bool IsRelaysOwn(const Override& change) {
  const std::string& key = change.key;
  return key.starts_with("server.") || key.starts_with("https.") || key.starts_with("limits.") ||
         key == "tls.certificate" || key == "tls.key" || key == "compression.plugins" ||
         key == "enrolment.max_per_second" || key == "enrolment.max_per_address";
}

}  // namespace

Result<std::unique_ptr<Relay>> Relay::Create(const Path& credentials,
                                             std::vector<Override> overrides) {
  ASSIGN_OR_RETURN(ClientOptions options, ReadCredentials(credentials));
  RETURN_IF_ERROR(Within(CheckIsForGrpc(options, "a relay"), "{}", credentials.string()));
  if (const auto other = std::ranges::find_if_not(overrides, IsRelaysOwn);
      other != overrides.end()) {
    return InvalidArgument(
        "{}: a relay takes {} from its root; its own are server.*, https.*, limits.*, "
        "enrolment.max_per_*, tls.certificate, tls.key and compression.plugins",
        other->origin, Quoted(other->key));
  }
  overrides.insert(overrides.begin(),
                   {{"server.state_dir", "relay-state", "the default"},
                    {"server.insecure", options.insecure ? "true" : "false", credentials}});
  ASSIGN_OR_RETURN(JobConfig config, ParseJob(toml::table{{"job", toml::table{{"model", ""}}}},
                                              credentials, credentials.parent_path(), overrides));
  ASSIGN_OR_RETURN(Mirror mirror, Mirror::Open(config.state_dir));
  return std::unique_ptr<Relay>(
      new Relay({std::move(options), std::move(overrides), std::move(config),
                 std::make_shared<Mirror>(std::move(mirror))}));
}

Status Relay::ListJobs(const std::stop_token& stop) {
  const Time asked_at = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const auto jobs, root_.ListJobs(stop));
  v1::JobSummary only;
  only.set_name("main");
  only.set_is_main(true);
  only.set_has_relays(true);
  listed_ = jobs.value_or(std::vector{only});
  listed_at_ = jobs ? asked_at : Time::max();
  return {};
}

Result<RelayedJob*> Relay::Fetch(const v1::JobSummary& listed, const std::stop_token& stop) {
  std::unique_ptr<RelayedJob>& job = followed_[listed.name()].job;
  if (job == nullptr || job->label().is_main != listed.is_main()) {
    ASSIGN_OR_RETURN(job, RelayedJob::Create(set_up_, LabelOf(listed)));
  }
  RETURN_IF_ERROR(job->Fetch(stop));
  return job.get();
}

Result<std::unique_ptr<Server>> Relay::Join(ServerResources resources) {
  const Status asked = internal::Retry(root_.transport(), {2s}, {}, [&] { return ListJobs({}); });
  RETURN_IF_ERROR(Within(asked, "the root at {}", set_up_.credentials.server));
  std::optional<Status> first_failure;
  for (const v1::JobSummary& listed : listed_) {
    if (!listed.has_relays()) continue;
    const Result<RelayedJob*> job = Fetch(listed, {});
    if (!job.ok()) {
      first_failure = first_failure.value_or(job.status());
      continue;
    }
    for (const std::string& warning : own_config().warnings) resources.log->warn(warning);
    authorities_ = (*job)->authorities();
    resources.root = std::bind_front(&RootLink::Enrol, &root_);
    JobConfig config = (*job)->config();
    config.state_dir = own_config().state_dir;
    return Server::StartRelay(config, std::move(resources), [&](Host& host) {
      MatchList(host);
      return (*job)->RunOn(host);
    });
  }
  return first_failure.value_or(Unavailable("the root has no job for relays yet"));
}

// Lists the root's jobs that are new, and drops those that are gone with their folders.
void Relay::MatchList(Host& host) {
  JobTable& jobs = host.jobs();
  std::map<std::string, bool> is_main;
  std::set<Path> folders;
  for (const v1::JobSummary& listed : listed_) {
    is_main[listed.name()] = listed.is_main();
    folders.insert(RelayedJob::FolderOf(own_config(), listed.name()));
  }
  for (const JobTable::Label& label : jobs.Labels()) {
    const auto found = is_main.find(label.name);
    if (found == is_main.end() || found->second != label.is_main) jobs.Remove(label.name);
  }
  std::erase_if(followed_, [&](const auto& entry) { return !is_main.contains(entry.first); });
  for (const Path& folder : EntriesOf(JobsFolder(own_config()))) {
    if (!folders.contains(folder)) Discard(folder);
  }

  for (const v1::JobSummary& listed : listed_) {
    if (!listed.has_relays()) {
      // This sends a client on to its next address, which may be the root's.
      using enum JobTable::Elsewhere;
      JobTable::Label label = LabelOf(listed);
      label.elsewhere =
          listed.state() == "finished" || listed.state() == "stopped" ? kEnded : kRunning;
      jobs.Close(label,
                 Unavailable("this is a relay, and only its root serves job {}", label.name));
    } else if (!jobs.Named(listed.name()).ok()) {
      jobs.Close(LabelOf(listed), Unavailable("the relay is fetching the job"), listed.failure());
    }
  }
  jobs.SetCompleteAt(listed_at_);
}

// Closes a job that cannot go on as it is. If it is the only one, the term ends instead.
Status Relay::CheckRunning(Host& host, const v1::JobSummary& listed) {
  Status trouble;
  if (const Result<JobHandle> running = host.jobs().Named(listed.name()); running.ok()) {
    trouble = followed_.at(listed.name()).job->is_outdated()
                  ? Unavailable("the root has new settings")
                  : (*running)->view().damage();
  }
  if (trouble.ok() || listed_.size() == 1) return trouble;
  host.log().info("job {} starts over: {}", listed.name(), trouble.message());
  host.jobs().Close(LabelOf(listed), Unavailable("the job is restarting"));
  return {};
}

Status Relay::TryToRun(Host& host, const v1::JobSummary& listed, const std::stop_token& stop) {
  Followed& followed = followed_[listed.name()];
  if (!listed.has_relays() || host.jobs().Named(listed.name()).ok() ||
      std::chrono::steady_clock::now() < followed.next_try)
    return {};
  const Result<RelayedJob*> job = Fetch(listed, stop);
  if (job.ok() && ((*job)->authorities() != authorities_ ||
                   !ChangedKeys(host.config(), (*job)->config()).empty()))
    return Unavailable("the root has new settings");
  const Status running = job.ok() ? (*job)->RunOn(host) : job.status();
  if (!running.ok()) followed.next_try = std::chrono::steady_clock::now() + kRetryPause;
  if (std::exchange(followed.last_failure, running.message()) != running.message() &&
      !running.ok() && !stop.stop_requested())
    host.log().warn("job {} is not served here yet: {}", listed.name(), running.message());
  return {};
}

Status Relay::Follow(Host& host, const std::stop_token& stop) {
  for (Time next_listing; Pause(20ms, stop);) {
    for (const v1::JobSummary& listed : listed_) RETURN_IF_ERROR(CheckRunning(host, listed));
    if (std::chrono::steady_clock::now() < next_listing) continue;
    if (ListJobs(stop).ok()) {
      MatchList(host);
      for (const v1::JobSummary& listed : listed_) RETURN_IF_ERROR(TryToRun(host, listed, stop));
    }
    next_listing = std::chrono::steady_clock::now() + kListingPeriod;
  }
  return {};
}

}  // namespace fedpress
