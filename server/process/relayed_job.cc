#include "server/process/relayed_job.h"

#include <algorithm>
#include <utility>

#include "client/session/retry.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/host/submissions.h"

namespace fedpress {

Path RelayedJob::FolderOf(const HostConfig& relay, const std::string& name) {
  return JobsFolder(relay) / IdText(Hash64(name));
}

Result<std::unique_ptr<RelayedJob>> RelayedJob::Create(const RelaySetUp& set_up,
                                                       JobTable::Label label) {
  const HostConfig& own = set_up.own_config;
  Path state_dir = label.is_main ? own.state_dir : FolderOf(own, label.name);
  std::shared_ptr<Mirror> mirror = set_up.main_mirror;
  if (!label.is_main) {
    ASSIGN_OR_RETURN(Mirror opened, Mirror::Open(state_dir));
    mirror = std::make_shared<Mirror>(std::move(opened));
  }
  return std::unique_ptr<RelayedJob>(
      new RelayedJob(set_up, std::move(label), std::move(state_dir), std::move(mirror)));
}

// The root's job, with the relay's own [server], and TLS files that it writes for itself.
Result<JobConfig> RelayedJob::ConfigFrom(const schema::SyncResponseT& first) const {
  ASSIGN_OR_RETURN(toml::table document,
                   ParseToml(first.settings->document, "the root's job file"));

  for (const auto& [table, key] : {std::pair{"compression", "plugins"},
                                   {"tls", "certificate"},
                                   {"tls", "key"},
                                   {"tls", "admins"},
                                   {"tls", "relays"}}) {
    if (toml::table* entries = document[table].as_table()) entries->erase(key);
  }
  ASSIGN_OR_RETURN(JobConfig config, ParseJob(std::move(document), "the root's job file",
                                              set_up_.own_config.folder, set_up_.overrides));
  config.is_relay = true;
  config.name = label_.name;
  config.state_dir = state_dir_;

  TlsConfig& tls = config.tls;
  tls.enrolment.reset();
  // All jobs have the same files, and the server would take a new copy for a change.
  const Path folder = set_up_.own_config.state_dir / kMirrorFolder;
  const auto write = [&](const std::string& name, const std::string& text, Path& path) {
    const Result<std::string> present = ReadFile(path = folder / name, text.size());
    return present.ok() && *present == text ? Status() : WriteFile(path, text, Access::kOwnerOnly);
  };
  RETURN_IF_ERROR(write("revoked.toml", first.revocations, tls.revoked));
  if (config.insecure) return config;
  const std::vector<std::string>& authorities = first.settings->authorities;
  if (authorities.size() != tls.clients.size() + 1)
    return DataLoss("the root has sent other authorities than its job file has");
  if (tls.ca) RETURN_IF_ERROR(write("ca.crt", authorities[0], *tls.ca));
  for (size_t i = 0; i < tls.clients.size(); ++i)
    RETURN_IF_ERROR(write(fmt::format("outside-{}.crt", i), authorities[i + 1], tls.clients[i].ca));
  if (std::ranges::count(set_up_.overrides, "tls.certificate", &Override::key) > 0) return config;
  RETURN_IF_ERROR(write("relay.crt", set_up_.credentials.certificate, tls.certificate));
  RETURN_IF_ERROR(write("relay.key", set_up_.credentials.key, tls.key));
  return config;
}

Status RelayedJob::Fetch(const std::stop_token& stop) {
  schema::SyncResponseT first;
  const Status asked =
      internal::Retry(root_.transport(), {std::chrono::seconds(2)}, stop, [&]() -> Status {
        ASSIGN_OR_RETURN(first, root_.Sync({}, stop));
        return {};
      });
  RETURN_IF_ERROR(Within(asked, "the root at {}", set_up_.credentials.server));
  if (first.settings == nullptr) return Unavailable("the root has no job for relays yet");
  ASSIGN_OR_RETURN(config_, ConfigFrom(first));
  ASSIGN_OR_RETURN(snapshot_, mirror_->Fetch(first.head, root_, stop));
  authorities_ = first.settings->authorities;
  is_outdated_ = false;
  start_.emplace(root_, *mirror_, std::move(first), is_outdated_);
  return {};
}

Status RelayedJob::RunOn(Host& host) {
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   Store::OpenMirror(state_dir_, std::move(snapshot_)));
  ASSIGN_OR_RETURN(
      std::unique_ptr<Job> job,
      Job::Create(config_, std::move(store), host.ResourcesFor(label_), &start_.value()));
  if (label_.is_main) host.SetAdminSecret(job->api().admin_secret);
  host.jobs().Run(label_, std::move(job));
  return {};
}

}  // namespace fedpress
