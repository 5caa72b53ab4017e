#include "server/host/host.h"

#include <algorithm>
#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"

namespace fedpress {

Host::Host(HostConfig config, std::shared_ptr<spdlog::logger> log, ThreadPools& pools)
    : log_(std::move(log)), pools_(pools) {
  Reconfigure(std::move(config));
}

void Host::Reconfigure(HostConfig config) {
  const MutexLock lock(mutex_);
  config_ = &configs_.emplace_back(std::move(config));
}

JobResources Host::ResourcesFor(const JobTable::Label& job) {
  return {job.is_main ? log_ : log_->clone(job.name), pools_.NewExecutor()};
}

Status Host::CheckServing() const {
  std::optional<Status> first;
  for (const JobTable::Entry& entry : jobs_.List()) {
    const Status serving = entry.job != nullptr ? entry.job->view().CheckServing() : entry.absence;
    if (serving.ok()) return {};
    if (!first) first = Unavailable("{}", serving.message());
  }
  return first.value_or(Unavailable("no job is running"));
}

// A job that has failed, or that only a relay's root serves, is not waited for.
bool Host::IsFinished() const {
  return std::ranges::all_of(jobs_.List(), [](const JobTable::Entry& entry) {
    return entry.job != nullptr ? entry.job->view().finished() : entry.State() != "restarting";
  });
}

bool Host::EveryoneKnowsOfFinish() const {
  return std::ranges::all_of(jobs_.List(), [](const JobTable::Entry& entry) {
    return entry.job == nullptr || entry.job->view().EveryoneKnowsOfFinish();
  });
}

Status Host::CheckNoneHasFailed() const {
  for (const JobTable::Entry& entry : jobs_.List()) {
    if (!entry.failure.empty()) return DataLoss("job {} has failed: {}", entry.name, entry.failure);
  }
  return {};
}

void Host::Drain() {
  executor_->Drain();
  for (const JobTable::Entry& entry : jobs_.List()) {
    if (entry.job != nullptr) entry.job->api().executor.Drain();
  }
}

std::string Host::admin_secret() const {
  const MutexLock lock(mutex_);
  return admin_secret_;
}

void Host::SetAdminSecret(std::string secret) {
  const MutexLock lock(mutex_);
  admin_secret_ = std::move(secret);
}

}  // namespace fedpress
