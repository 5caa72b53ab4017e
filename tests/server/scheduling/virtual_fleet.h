#ifndef FEDPRESS_TESTS_SERVER_SCHEDULING_VIRTUAL_FLEET_H_
#define FEDPRESS_TESTS_SERVER_SCHEDULING_VIRTUAL_FLEET_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "server/scheduling/scheduler.h"

namespace fedpress {

// Devices and a job's loop around a real Scheduler, in virtual time.
class VirtualFleet : private Clock {
 public:
  enum class Habit : uint8_t {
    kWaits,      // In long polls, as the SDK's loop over tasks does.
    kAsks,       // Briefly, and again when it is told to.
    kAsksLate,   // The same, but up to as late again.
    kPesters,    // Every second, whatever it is told.
    kEvaluates,  // As kWaits, and takes no train task.
    kGone,
  };

  struct Device {
    Habit habit;
    int updates = 0;
    std::vector<Time> delivered_at;
  };

  // What has happened during one Run.
  struct Tally {
    double rounds = 0;
    double evaluations = 0;
    double updates = 0;
    double reports = 0;
    double check_ins = 0;
    size_t most_waiting = 0;
  };

  static constexpr Milliseconds kTraining = std::chrono::seconds(10);  // Give or take a fifth.

  explicit VirtualFleet(RoundRules rules, size_t evaluators = 0);

  // They first wake within `spread`.
  void Add(size_t count, Habit habit, Milliseconds spread = {});
  Tally Run(Milliseconds time);

  // Devices that find no server come within a second of its return.
  void Restart(Milliseconds downtime, bool keeps_calendar);

  // Of those with the habit, since ForgetUpdates.
  double MeanUpdates(Habit habit) const;
  void ForgetUpdates();

  Scheduler& scheduler() { return *scheduler_; }
  std::vector<Device>& devices() { return devices_; }

  // Completes each training round's opening.
  std::function<void(Scheduler::Opening&)> configure;

 private:
  Time Now() const override { return now_; }
  void Sleep(Milliseconds /*longest*/) override {}
  void Wake() override {}

  void After(Milliseconds delay, std::function<void()> event);
  Milliseconds UpTo(Milliseconds most);
  void Serve(const Pacer::Memory& memory, Milliseconds age);
  void OpenRound();
  void Tick();
  void CheckIn(size_t device);
  void Deliver(size_t device, uint64_t version);

  const RoundRules rules_;
  const size_t evaluators_;
  Time now_ = Time() + std::chrono::hours(1);
  Time down_until_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed,cert-*)
  std::multimap<Time, std::function<void()>> events_;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<Device> devices_;
  std::vector<size_t> delivered_;  // In the open round.
  uint64_t version_ = 1;
  uint32_t round_ = 1;
  bool is_evaluation_ = false;
  Tally tally_;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SERVER_SCHEDULING_VIRTUAL_FLEET_H_
