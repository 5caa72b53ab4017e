// fedpress serve

#include <functional>
#include <memory>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/log.h"
#include "cli/output.h"
#include "cli/serving.h"
#include "core/errors.h"
#include "core/throwaway.h"
#include "server/config/simulation.h"
#include "server/host/start_up.h"
#include "server/host/submissions.h"
#include "server/process/etcd/etcd_lease.h"
#include "server/process/etcd/etcd_tls.h"

namespace fedpress::cli {
namespace {

Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  RETURN_IF_ERROR(EtcdTls::Read(config.cluster).status());
  return Server::Check(config, reads_state, log);
}

// None of these would keep the server from starting.
Status CheckSubmittedJobs(const HostConfig& host) {
  ASSIGN_OR_RETURN(const std::vector<Path> folders, ListDirectory(JobsFolder(host)));
  for (const Path& folder : folders) {
    const Result<Submission> job = Submission::Read(folder);
    const Result<JobConfig> config = job.ok() ? job->ReadConfig(host) : job.status();
    const Status sound = config.ok() ? CheckJobQuietly(*config).status() : config.status();
    if (!sound.ok())
      Warn(fmt::format("job {} would fail: {}", job.ok() ? job->name : folder.string(),
                       sound.message()));
  }
  return {};
}

using JobReader = std::function<Result<JobConfig>()>;

// Reads the job file as it is at each call. `arguments` must outlive the result.
Result<JobReader> ReaderOf(const ServeArguments& arguments) {
  if (!arguments.hooks) return JobReader([&] { return arguments.ReadJob(); });
  const auto channel = std::make_shared<HookChannel>(*arguments.hooks);
  ASSIGN_OR_RETURN(const nlohmann::json facts,
                   channel->Call("describe", nlohmann::json::object(), [] { return true; }));
  if (facts.value("is_throwaway", false)) TreatFilesAsThrowaway();
  ServeArguments with_hooks = arguments;
  if (!facts.at("hooks").empty())
    with_hooks.settings.push_back("job.hooks=" + facts.at("hooks").dump());
  return JobReader([&arguments, with_hooks, channel, facts]() -> Result<JobConfig> {
    if (const Result<JobConfig> stated = arguments.ReadJob(); stated.ok())
      RETURN_IF_ERROR(Within(stated->hooks.CheckAreAmong(facts.at("hooks")), "{}",
                             stated->where.at("job.hooks")));
    ASSIGN_OR_RETURN(JobConfig config, with_hooks.ReadJob());
    config.hooks.channel = channel;
    if (!facts.contains("clients")) return config;
    using enum Simulation::Kind;
    RETURN_IF_ERROR(Simulate(facts.at("leads") ? kLed : kGathered, facts.at("clients"), config));
    return config;
  });
}

// An earlier leader may have reloaded the file since this server read it.
void CatchUp(const JobReader& read_job, JobConfig& config, spdlog::logger& log) {
  Result<JobConfig> now = read_job();
  if (now.ok() && now->tables == config.tables && now->job_tables == config.job_tables) return;
  Status usable = now.ok() ? CheckMayReload(config, *now) : now.status();
  spdlog::logger quiet("");
  if (usable.ok()) usable = Check(*now, /*reads_state=*/true, quiet);
  if (usable.ok()) {
    config = *std::move(now);
  } else {
    log.error("the job file's earlier settings stay in force: {}", usable.message());
  }
}

}  // namespace

Status Run(const ServeArguments& arguments) {
  Serving serving(arguments);
  ASSIGN_OR_RETURN(const JobReader read_job, ReaderOf(arguments));
  ASSIGN_OR_RETURN(JobConfig config, read_job());
  if (arguments.check) {
    const bool has_hooks = config.hooks.IsOn();
    config.hooks = {};  // A check calls none.
    RETURN_IF_ERROR(Check(config, /*reads_state=*/true, *MakeLog(config.logs_json)));
    RETURN_IF_ERROR(CheckSubmittedJobs(config));
    fmt::print("{} is ready to serve{}.\n", arguments.job_file,
               has_hooks ? ", by fedpress.serve" : "");
    return {};
  }

  std::unique_ptr<Candidate> candidate;
  return serving.Run(config, [&]() -> Status {
    std::unique_ptr<Lease> lease;
    if (!config.cluster.etcd.empty()) {
      if (candidate == nullptr) {
        // Without this check, a standby's mistakes would show only when it has to take over.
        spdlog::logger quiet("");
        RETURN_IF_ERROR(Check(config, /*reads_state=*/false, quiet));
        ASSIGN_OR_RETURN(EtcdTls tls, EtcdTls::Read(config.cluster));
        candidate = std::make_unique<Candidate>(config.cluster, config.state_dir, std::move(tls),
                                                serving.log());
      }
      ASSIGN_OR_RETURN(lease, candidate->Campaign());
      serving.log()->info("this server is now the leader");
      CatchUp(read_job, config, *serving.log());
    }
    ServerResources resources = serving.resources();
    resources.lease = lease.get();
    resources.on_reload = [&](const JobConfig& reloaded) {
      config = reloaded;
    };  // For later terms.
    resources.reread = read_job;
    ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(config, resources));
    return serving.Serve(*server, [&] {
      return lease == nullptr || lease->SeemsHeld() ? Status()
                                                    : Unavailable("this server has lost its lease");
    });
  });
}

}  // namespace fedpress::cli
