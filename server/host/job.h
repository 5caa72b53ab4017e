#ifndef FEDPRESS_SERVER_HOST_JOB_H_
#define FEDPRESS_SERVER_HOST_JOB_H_

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/api/api.h"
#include "server/api/job_view.h"
#include "server/job/job_loop.h"
#include "server/relay/relay_loop.h"
#include "server/relay/root_models.h"

namespace fedpress {

// What a host lends to a job.
struct JobResources {
  std::shared_ptr<spdlog::logger> log;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<Clock> clock = std::make_unique<SystemClock>();
};

// One job, or one relay of a job. It only puts the parts together and runs their loops, and shares
// nothing with another but the host's threads. Destroying it loses nothing that was acknowledged.
class Job {
 public:
  // Around a store that is open. With `relay`, which must outlive the job, a root leads its rounds.
  static Result<std::unique_ptr<Job>> Create(JobConfig config, std::unique_ptr<Store> store,
                                             JobResources resources, RelayStart* relay = nullptr);
  ~Job();

  // Gives each of the driver's loops a thread. `address` is for `fedpress status` to show.
  void Start(std::string address);

  // Answers all long polls at once, now and from now on.
  void Dismiss();

  // See RelayHub::SetTrust.
  void SetTrust(std::vector<std::string> authorities, std::string revocations) {
    relay_hub_.SetTrust(std::move(authorities), std::move(revocations));
  }

  const Api& api() const { return api_; }
  const JobView& view() const { return view_; }
  // For a caller that runs the loops itself, and does not call Start.
  RoundDriver& driver() { return driver_; }

 private:
  Job(JobConfig config, std::unique_ptr<Store> store, JobResources resources, RelayStart* relay);

  RoundModes MakeModes();
  RoundDriver& MakeDriver(RelayStart* relay);
  ModelSource& MakeModelSource(RelayStart* relay);
  void StartLoops() FEDPRESS_REQUIRES(mutex_);
  Result<Rollback> RollBack(uint32_t round);

  // Each part uses only those before it.
  const JobConfig config_;
  const std::unique_ptr<Store> store_;
  const std::unique_ptr<Executor> executor_;
  const std::unique_ptr<Clock> clock_;
  Telemetry telemetry_;
  const TaskTokens tokens_{store_->job().id, store_->token_key()};
  Scheduler scheduler_{*clock_};
  Downloads downloads_{config_, *store_, executor_->compute(), telemetry_.log()};
  SecureExchange secure_{config_, *store_, scheduler_, *clock_};
  const RoundModes modes_ = MakeModes();
  CurrentRound current_;
  RelayHub relay_hub_{config_, *store_, scheduler_, tokens_, *clock_, telemetry_};
  RoundOpener opener_;
  std::optional<JobLoop> job_loop_;
  std::optional<RelayLoop> relay_loop_;
  RoundDriver& driver_;
  Publisher publisher_{config_, *store_, current_, executor_->compute(), telemetry_.log()};
  std::optional<RootModels> root_models_;  // On a relay, in its place.
  PublishedCache published_cache_;

  PublishApi published_{config_, store_->job(), tokens_,   published_cache_,
                        driver_, *executor_,    telemetry_};
  ClientApi clients_;
  UploadGate uploads_;
  RelayApi relays_{relay_hub_, published_, driver_, *executor_, *clock_};
  AdminApi admins_;
  const Api api_;
  const JobView view_{config_,    current_,   *store_, scheduler_,
                      relay_hub_, downloads_, driver_, telemetry_};

  Mutex mutex_;
  std::optional<std::string> address_ FEDPRESS_GUARDED_BY(mutex_);  // Once it has been started.
  std::vector<std::jthread> threads_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_JOB_H_
