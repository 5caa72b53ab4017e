#include "server/host/start_up.h"

#include <algorithm>

#include <spdlog/logger.h>
#include <spdlog/sinks/ringbuffer_sink.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/config/privacy_account.h"
#include "server/host/disk_need.h"
#include "server/modes/privacy/kept_privacy.h"
#include "server/modes/privacy/participation.h"
#include "server/modes/privacy/statement.h"
#include "server/publishing/signer.h"

namespace fedpress {
namespace {

Status CheckCommands(const JobConfig& config) {
  if (config.hooks.IsOn() && config.hooks.channel == nullptr) {
    return FailedPrecondition(
        "{}: hooks are Python functions, so only the job that fedpress.serve is called with can "
        "have them",
        config.where.at("job.hooks"));
  }
  for (const auto& [key, command] : config.Commands())
    RETURN_IF_ERROR(Within(command.Check(), "{}", config.where.at(key)));
  return {};
}

Result<MappedModel> MapJobModel(const JobConfig& config) {
  return Within(MapModel(config.model), "{}", config.where.at("job.model"));
}

Result<JobTensors> Examine(const JobConfig& config, const MappedModel& model, spdlog::logger& log) {
  ASSIGN_OR_RETURN(JobTensors tensors, JobTensors::Resolve(config, model));
  RETURN_IF_ERROR(CheckCommands(config));
  RETURN_IF_ERROR(CheckCanSign(config));
  for (const std::string& warning : tensors.warnings) log.warn(warning);
  log.info("the model has {}, of which clients send back {} ({})",
           Counted(tensors.slots.size(), "tensor"),
           std::ranges::count_if(tensors.slots, &TensorSlot::IsUploaded),
           HumanBytes(UploadedBytes(tensors.slots)));
  return tensors;
}

Status CheckSameStrategy(const JobConfig& config, const Commit& head) {
  if (!head.state || head.state->strategy == config.aggregation.name) return {};
  return FailedPrecondition(
      "{} holds the state of strategy {}, which {} cannot use. Undo the change, or export the "
      "model and start a job from it with a new server.state_dir",
      config.state_dir.string(), head.state->strategy, config.aggregation.name);
}

}  // namespace

Status CheckJob(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  for (const std::string& warning : config.warnings) log.warn(warning);
  ASSIGN_OR_RETURN(const MappedModel model, MapJobModel(config));
  ASSIGN_OR_RETURN(const JobTensors tensors, Examine(config, model, log));
  ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot,
                   reads_state ? Snapshot::Read(config.state_dir) : std::optional<Snapshot>());
  if (snapshot) RETURN_IF_ERROR(CheckSamePrivacy(config, snapshot->job));
  ASSIGN_OR_RETURN(const std::optional<PrivacySpent> account,
                   AccountOf(config, snapshot ? &*snapshot : nullptr));
  const uint32_t round = snapshot ? snapshot->head.record.round : 0;
  for (const std::string& line : DescribePrivacy(config, tensors.slots, account, round))
    log.info(line);
  if (!snapshot) return {};
  RETURN_IF_ERROR(snapshot->CheckSameModel(model, tensors.slots));
  for (const StoredFile& file :
       {snapshot->head.master, snapshot->job.fixed, snapshot->job.token_key})
    RETURN_IF_ERROR(snapshot->Verify(file));
  if (snapshot->head.state) RETURN_IF_ERROR(snapshot->Verify(snapshot->head.state->file));
  RETURN_IF_ERROR(snapshot->WalkHistory(
      [](const StoredFile& /*file*/, const Commit& /*commit*/) { return true; },
      [&](const Status& damage) { log.warn(DescribeGap(damage)); }));
  return CheckSameStrategy(config, snapshot->head);
}

Result<std::vector<std::string>> CheckJobQuietly(const JobConfig& config) {
  constexpr size_t kMostWarnings = 100;
  const auto kept = std::make_shared<spdlog::sinks::ringbuffer_sink_st>(kMostWarnings);
  spdlog::logger log("", kept);
  log.set_level(spdlog::level::warn);
  RETURN_IF_ERROR(CheckJob(config, /*reads_state=*/true, log));
  std::vector<std::string> warnings;
  for (const auto& line : kept->last_raw()) warnings.push_back(fmt::to_string(line.payload));
  return warnings;
}

Result<std::unique_ptr<Job>> OpenJob(JobConfig config, JobResources resources, Lease* lease) {
  const std::shared_ptr<spdlog::logger> log = resources.log;
  for (const std::string& warning : config.warnings) log->warn(warning);
  ASSIGN_OR_RETURN(const MappedModel model, MapJobModel(config));
  ASSIGN_OR_RETURN(JobTensors tensors, Examine(config, model, *log));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   Store::Open(config.state_dir,
                               {model, tensors.slots, config.privacy.FixedSettings(),
                                [&] { return OpenAccount(config.privacy, config.rounds); }},
                               config.keep_checkpoints, lease));
  for (const std::string& warning : store->warnings()) log->warn(warning);
  RETURN_IF_ERROR(CheckSamePrivacy(config, store->job()));
  RETURN_IF_ERROR(CheckSameStrategy(config, store->head()));
  RETURN_IF_ERROR(KeepFewestInSum(config, store->snapshot(), *log));
  ASSIGN_OR_RETURN(const auto account, AccountOf(config, &store->snapshot()));
  for (const std::string& line :
       DescribePrivacy(config, tensors.slots, account, store->head().record.round))
    log->info(line);
  ReportDiskNeed(config, tensors, model.metadata, *log);

  return Job::Create(std::move(config), std::move(store), std::move(resources));
}

}  // namespace fedpress
