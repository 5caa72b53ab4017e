#include "server/process/relay.h"

#include <algorithm>
#include <string>
#include <string_view>

#include <spdlog/logger.h>

#include "client/session/retry.h"
#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

bool IsRelaysOwn(const Override& change) {
  const std::string_view key = Trimmed(change.key);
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
      new Relay(std::move(options), std::move(overrides), std::move(config), std::move(mirror)));
}

// The root's job, with the relay's own [server], and TLS files that it writes for itself.
Result<JobConfig> Relay::ConfigFrom(const schema::SyncResponseT& first) const {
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
                                              own_config_.folder, overrides_));
  config.is_relay = true;

  TlsConfig& tls = config.tls;
  tls.enrolment.reset();
  const auto write = [this](const std::string& name, const std::string& text, Path& path) {
    return WriteFile(path = mirror_.folder() / name, text, Access::kOwnerOnly);
  };
  RETURN_IF_ERROR(write("revoked.toml", first.revocations, tls.revoked));
  if (config.insecure) return config;
  const std::vector<std::string>& authorities = first.settings->authorities;
  if (authorities.size() != tls.clients.size() + 1)
    return DataLoss("the root has sent other authorities than its job file has");
  if (tls.ca) RETURN_IF_ERROR(write("ca.crt", authorities[0], *tls.ca));
  for (size_t i = 0; i < tls.clients.size(); ++i)
    RETURN_IF_ERROR(write(fmt::format("outside-{}.crt", i), authorities[i + 1], tls.clients[i].ca));
  if (std::ranges::count(overrides_, "tls.certificate", &Override::key) > 0) return config;
  RETURN_IF_ERROR(write("relay.crt", credentials_.certificate, tls.certificate));
  RETURN_IF_ERROR(write("relay.key", credentials_.key, tls.key));
  return config;
}

Result<std::unique_ptr<Job>> Relay::Join(JobResources resources) {
  schema::SyncResponseT first;
  const Status asked =
      internal::Retry(root_.transport(), {std::chrono::seconds(2)}, {}, [&]() -> Status {
        ASSIGN_OR_RETURN(first, root_.Sync({}, {}));
        return {};
      });
  RETURN_IF_ERROR(Within(asked, "the root at {}", credentials_.server));
  if (first.settings == nullptr) return Unavailable("the root has no job for relays yet");
  for (const std::string& warning : own_config_.warnings) resources.log->warn(warning);
  ASSIGN_OR_RETURN(JobConfig config, ConfigFrom(first));
  ASSIGN_OR_RETURN(Snapshot snapshot, mirror_.Fetch(first.head, root_, {}));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   Store::OpenMirror(config.state_dir, std::move(snapshot)));
  is_outdated_ = false;
  start_.emplace(root_, mirror_, std::move(first), is_outdated_);
  return Job::Create(std::move(config), std::move(store), std::move(resources), &*start_);
}

}  // namespace fedpress
