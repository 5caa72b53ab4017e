#include "tests/simulation/machine.h"

#include <spdlog/logger.h>

#include "core/errors.h"
#include "server/host/start_up.h"

namespace fedpress {
namespace {

class SimulatedClock final : public Clock {
 public:
  explicit SimulatedClock(Surroundings& world) : world_(world) {}

  Time Now() const override { return world_.now; }
  void Sleep(Milliseconds /*longest*/) override { world_.pass_time(); }
  void Wake() override {}

  // With one thread, nothing can change while it waits.
  bool Await(MutexLock& /*lock*/, std::condition_variable& /*changed*/, Milliseconds /*longest*/,
             const std::function<bool()>& is_met) override {
    return is_met();
  }

 private:
  Surroundings& world_;
};

class QueueExecutor final : public Executor {
 public:
  void Post(Work work) override { queue_.push_back(std::move(work)); }
  void PostEncode(Work work) override { Post(std::move(work)); }
  ThreadPool& compute() override { return no_threads_; }

  void Drain() override {
    while (!queue_.empty()) {
      const Work work = std::move(queue_.front());
      queue_.pop_front();
      work();
    }
  }

 private:
  std::deque<Work> queue_;
  ThreadPool no_threads_{0};
};

}  // namespace

Machine::Machine(JobConfig config, Machine* root, Surroundings& world)
    : config_(std::move(config)),
      root_(root),
      world_(world),
      name_(config_.state_dir.parent_path().filename()),
      disk_(config_.state_dir.parent_path(), [this] {
        world_.log->info("* {} crashes", name_);
        StopLoop();
      }) {}

Status Machine::Restart() {
  streams_.clear();
  job_.reset();
  mirror_.reset();
  disk_.Reboot();
  const int failures = disk_.failures() + link_.failures();
  Result<std::unique_ptr<Job>> started = Start();
  world_.log->info("* {} starts: {}", name_, started.ok() ? "ok" : started.status().message());
  if (started.ok()) {
    job_ = *std::move(started);
    return {};
  }
  const bool has_excuse = disk_.has_crashed() || disk_.failures() + link_.failures() > failures ||
                          (root_ != nullptr && started.status().code() == StatusCode::kUnavailable);
  return has_excuse ? Status() : Within(started.status(), "{} does not start", name_);
}

Result<std::unique_ptr<Job>> Machine::Start() {
  JobResources resources{world_.log, std::make_unique<QueueExecutor>(),
                         std::make_unique<SimulatedClock>(world_)};
  if (root_ == nullptr) {
    ASSIGN_OR_RETURN(std::unique_ptr<Job> job, OpenJob(config_, std::move(resources)));
    job->SetTrust({}, "");
    return job;
  }
  ASSIGN_OR_RETURN(mirror_, Mirror::Open(config_.state_dir));
  ASSIGN_OR_RETURN(schema::SyncResponseT first, link_.Sync({}, {}));
  ASSIGN_OR_RETURN(Snapshot snapshot, mirror_->Fetch(first.head, link_, {}));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   Store::OpenMirror(config_.state_dir, std::move(snapshot)));
  relay_start_.emplace(link_, *mirror_, std::move(first), is_outdated_);
  return Job::Create(config_, std::move(store), std::move(resources), &*relay_start_);
}

void Machine::Serve() {
  if (job() != nullptr) job_->api().executor.Drain();
}

void Machine::RunLoop() {
  stop_ = {};
  if (job() != nullptr) job_->driver().Loops("nowhere").at(0)(stop_.get_token());
}

void Machine::Report() {
  if (job() != nullptr) dynamic_cast<RelayLoop&>(job_->driver()).ReportIfDue({});
}

void Machine::Work() {
  if (job() != nullptr) dynamic_cast<RelayLoop&>(job_->driver()).WorkIfDue({});
}

Status Machine::Link::Cross() {
  const bool is_lost = !relay_.world_.is_calm && relay_.world_.dice.OneIn(30);
  if (!is_lost && !relay_.disk_.has_crashed() && relay_.root_->job() != nullptr) return {};
  ++failures_;
  return Unavailable("the link has failed");
}

Result<std::string> Machine::Link::Call(RelayCall kind, const std::string& body,
                                        const std::stop_token& stop) {
  RETURN_IF_ERROR(Cross());
  Result<std::string> answer = Internal("the root has not answered");
  const Api& root = relay_.root_->job()->api();
  const int failures = relay_.root_->disk().failures();
  root.relays.Call(kind, "r", AsBytes(body), stop, [&](auto reply) { answer = std::move(reply); });
  root.executor.Drain();
  failures_ += relay_.root_->disk().failures() - failures;
  RETURN_IF_ERROR(Cross());
  return answer;
}

Status Machine::Link::Upload(const Caller& relay, const std::vector<std::string>& frames,
                             const UploadRequest& request) {
  RETURN_IF_ERROR(Cross());
  ASSIGN_OR_RETURN(UploadStream stream, relay_.root_->job()->api().uploads.Open(relay, request));
  UploadStep step = stream.Begin();
  for (auto frame = frames.begin(); frame != frames.end() && step.ok() && !*step; ++frame)
    step = stream.Add(AsBytes(*frame));
  RETURN_IF_ERROR(Cross());
  return step.status();
}

}  // namespace fedpress
