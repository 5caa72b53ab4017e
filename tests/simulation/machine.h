#ifndef FEDPRESS_TESTS_SIMULATION_MACHINE_H_
#define FEDPRESS_TESTS_SIMULATION_MACHINE_H_

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/host/job.h"
#include "tests/simulation/disk.h"
#include "tests/support/direct_root.h"

namespace fedpress {

// What the machines of one history share.
struct Surroundings {
  Dice dice;
  Time now = Time() + std::chrono::hours(1);
  bool is_calm = false;  // Nothing fails any more.
  std::shared_ptr<spdlog::logger> log;
  std::function<void()> pass_time;  // All that happens while the root's loop sleeps.
};

// A computer with a disk, which runs the job's root or one of its relays.
class Machine {
 public:
  // `config` has its state folder on that disk. `root` is null for the root itself.
  Machine(JobConfig config, Machine* root, Surroundings& world);

  Disk& disk() { return disk_; }
  const std::string& name() const { return name_; }

  // Null while it is down, and from the moment of a crash.
  Job* job() { return disk_.has_crashed() ? nullptr : job_.get(); }

  // Ends the process if there is one, and tries to start another. Fails only if that does not work
  // though neither the disk nor the link has failed.
  Status Restart();

  // Runs what the job has posted.
  void Serve();

  // For the root. This returns once the job is finished, or after StopLoop or a crash.
  void RunLoop();
  void StopLoop() { stop_.request_stop(); }

  // For a relay: one turn of the loop that reports, or of the one that works.
  void Report();
  void Work();

  // Its clients' uploads that are under way, which end with the process. By client.
  std::map<std::string, UploadStream>& streams() { return streams_; }

 private:
  // A relay's link to the root, which may lose a request or its answer.
  class Link final : public DirectRoot {
   public:
    explicit Link(Machine& relay) : relay_(relay) {}
    int failures() const { return failures_; }

   private:
    Result<std::string> Call(RelayCall kind, const std::string& body,
                             const std::stop_token& stop) override;
    Status Upload(const Caller& relay, const std::vector<std::string>& frames,
                  const UploadRequest& request) override;
    Status Cross();

    Machine& relay_;
    int failures_ = 0;
  };

  Result<std::unique_ptr<Job>> Start();

  const JobConfig config_;
  Machine* const root_;
  Surroundings& world_;
  const std::string name_;
  std::stop_source stop_;
  Disk disk_;
  Link link_{*this};
  std::optional<Mirror> mirror_;
  std::atomic<bool> is_outdated_ = false;
  std::optional<RelayStart> relay_start_;
  std::unique_ptr<Job> job_;
  std::map<std::string, UploadStream> streams_;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_MACHINE_H_
