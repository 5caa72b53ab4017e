#include "server/host/job.h"

#include <exception>
#include <functional>

#include "core/errors.h"
#include "server/modes/secure_evaluation_mode.h"
#include "server/modes/secure_mode.h"
#include "server/system/free_memory.h"

namespace fedpress {

Result<std::unique_ptr<Job>> Job::Create(JobConfig config, std::unique_ptr<Store> store,
                                         JobResources resources, RelayStart* relay) {
  std::unique_ptr<Job> job(
      new Job(std::move(config), std::move(store), std::move(resources), relay));
  RETURN_IF_ERROR(job->driver_.Recover());
  return job;
}

Job::Job(JobConfig config, std::unique_ptr<Store> store, JobResources resources, RelayStart* relay)
    : config_(std::move(config)),
      store_(std::move(store)),
      executor_(std::move(resources.executor)),
      clock_(std::move(resources.clock)),
      telemetry_(std::move(resources.log), config_.registry),
      opener_(config_, *store_, scheduler_, downloads_, modes_, current_, telemetry_.log(),
              [this](const auto& round, const auto& versions) {
                relay_hub_.Reset(round);
                uploads_.KeepOnly(versions);
              }),
      driver_(MakeDriver(relay)),
      published_cache_(MakeModelSource(relay), store_->job().tensors.size(), *executor_, *clock_,
                       telemetry_.log()),
      clients_(config_, store_->job(), tokens_, current_, scheduler_, downloads_, published_,
               config_.privacy.secure ? &secure_ : nullptr, driver_, *executor_, *clock_,
               telemetry_),
      uploads_(tokens_, current_, modes_, scheduler_, relay_hub_, downloads_, *store_, driver_,
               telemetry_),
      admins_(*store_, scheduler_, publisher_,
              relay == nullptr ? std::bind_front(&Job::RollBack, this) : AdminApi::RollBackJob(),
              telemetry_.log()),
      api_{clients_,   published_, uploads_,
           relays_,    admins_,    *executor_,
           telemetry_, config_,    AdminSecret(store_->token_key())} {}

RoundModes Job::MakeModes() {
  ThreadPool& pool = executor_->compute();
  return {
      config_.privacy.secure
          ? std::make_unique<SecureMode>(config_, *store_, scheduler_, pool, *clock_, telemetry_,
                                         secure_)
          : std::make_unique<PlainMode>(config_, *store_, scheduler_, pool, *clock_, telemetry_),
      config_.privacy.smallest_evaluation > 0
          ? std::make_unique<SecureEvaluationMode>(config_, *store_, *clock_, telemetry_, secure_)
          : std::make_unique<EvaluationMode>(config_.evaluation, config_.hooks.channel.get(),
                                             *store_, *clock_, telemetry_)};
}

RoundDriver& Job::MakeDriver(RelayStart* relay) {
  if (relay != nullptr) {
    return relay_loop_.emplace(config_, *store_, scheduler_, opener_, *relay, executor_->compute(),
                               *clock_, telemetry_);
  }
  return job_loop_.emplace(config_, *store_, scheduler_, opener_, modes_, relay_hub_, *clock_,
                           telemetry_, [this] { uploads_.KeepOnly({}); });
}

ModelSource& Job::MakeModelSource(RelayStart* relay) {
  if (relay == nullptr) return publisher_;
  return root_models_.emplace(relay->root, *store_, current_);
}

Job::~Job() {
  Dismiss();
  executor_->Drain();  // A rollback may be among that work, and starts a loop.
  const MutexLock lock(mutex_);
  threads_.clear();
}

void Job::Dismiss() {
  scheduler_.Dismiss();
  secure_.long_polls().Dismiss();
  relay_hub_.long_polls().Dismiss();
  if (root_models_) root_models_->Dismiss();
}

void Job::Start(std::string address) {
  ReturnFreeMemoryAfter(store_->job().tensors.size());
  const MutexLock lock(mutex_);
  address_ = std::move(address);
  StartLoops();
}

void Job::StartLoops() {
  if (!address_) return;
  for (RoundDriver::Loop& loop : driver_.Loops(*address_)) {
    // As when memory runs out. That is the end of this job, and need not be of the others.
    threads_.emplace_back([this, loop = std::move(loop)](const std::stop_token& stop) {
      try {
        loop(stop);
      } catch (const std::exception& error) {
        store_->NoteDamage(Internal("the job's thread has failed: {}", error.what()));
      }
    });
  }
}

Result<Rollback> Job::RollBack(uint32_t round) {
  const MutexLock lock(mutex_);
  // From the disk, so that a mistake disturbs no round.
  ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Salvage(config_.state_dir));
  RETURN_IF_ERROR(snapshot.FindRollbackTarget(round).status());
  threads_.clear();
  Result<Rollback> done = job_loop_.value().RollBack(round);
  StartLoops();
  return done;
}

}  // namespace fedpress
