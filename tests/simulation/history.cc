#include "tests/simulation/history.h"

#include <deque>
#include <sstream>

#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include "core/errors.h"
#include "fedpress/safetensors.h"
#include "tests/simulation/device.h"

namespace fedpress {
namespace {

constexpr int kDevices = 5;
constexpr int kCalmTicks = 5000;  // Far more than a job needs.

std::string DrawJobFile(Dice& dice, bool has_relays) {
  // Relays rule the last three out.
  enum Kind : uint8_t { kPlain, kMomentum, kClientNoise, kCentralNoise, kSampled, kAsynchronous };
  const int kind = dice.Below(has_relays ? 3 : 6);
  std::string file = fmt::format(
      "job = {{ model = 'model.safetensors', rounds = 8, clients_per_round = 3, min_clients = {}, "
      "round_timeout = '2s' }}\n"
      "server = {{ insecure = true, keep_checkpoints = {} }}\n",
      kind == kSampled ? 3 : 2, dice.OneIn(3) ? 2 : 20);
  if (has_relays) file += "tls.relays = ['r']\ncluster.relay_timeout = '1s'\n";
  if (dice.OneIn(3)) file += "compression = { patch = 'quant', min_elements = 0 }\n";
  if (dice.OneIn(2))
    file += kind == kAsynchronous ? "evaluation.clients = 2\n"
                                  : "evaluation = { clients = 2, every = 2 }\n";
  if (kind < kSampled && dice.OneIn(3)) file += "selection.extra_clients = 1\n";
  // Without momentum it is a plain mean, and still has a state file in every commit.
  if (kind == kMomentum) file += "aggregation = { strategy = 'fedavgm', momentum = 0 }\n";
  if (kind == kAsynchronous)
    file += "aggregation = { strategy = 'fedbuff', max_staleness = 2, concurrency = 4 }\n";
  if (kind < kClientNoise || kind > kSampled) return file;
  file += "[privacy]\nclip_norm = 30\nnoise_multiplier = 0.001\nrelease_metrics = true\n";
  if (kind == kClientNoise) file += "noise = 'client'\n";
  if (kind == kSampled) file += "sampling_rate = 0.6\n";
  return file;
}

class History {
 public:
  History(uint64_t seed, const Path& folder) : world_{Dice(seed)} {
    world_.log = std::make_shared<spdlog::logger>(
        "", std::make_shared<spdlog::sinks::ostream_sink_st>(steps_));
    world_.log->set_pattern("%v");
    world_.pass_time = [this] { Tick(); };

    const bool has_relays = dice_.OneIn(2);
    const std::string job_file = DrawJobFile(dice_, has_relays);
    steps_ << job_file;
    config_ = *ParseJob(toml::parse(job_file), "job.toml", folder, {});
    config_.state_dir = folder / "root" / "state";
    std::vector<Machine*> servers = {&machines_.emplace_back(config_, nullptr, world_)};
    for (int relay = 0; has_relays && relay < 2; ++relay) {
      JobConfig own = config_;
      own.is_relay = true;
      own.state_dir = folder / fmt::format("relay{}", relay) / "state";
      own.tls.relays.clear();
      servers.push_back(&machines_.emplace_back(std::move(own), servers[0], world_));
    }
    for (int number = 0; number < kDevices; ++number)
      devices_.emplace_back(fmt::format("c{}", number), servers, world_, ledger_);
  }

  // The root's loop has the thread, and all else happens in its sleeps. What needs that loop to
  // be stopped happens between its runs.
  HistoryReport Run() && {
    while (!IsOver()) {
      if (between_runs_) {
        std::exchange(between_runs_, nullptr)();
      } else if (root().job() == nullptr && (world_.is_calm || dice_.OneIn(4))) {
        Restart(root());
      }
      Check();
      is_looping_ = true;
      root().RunLoop();
      is_looping_ = false;
      if (!between_runs_) Tick();
    }
    Check();
    if (report_.outcome.ok() && ledger_.spooled() > 0)
      report_.outcome = Internal("the job has ended without an acknowledged update");
    if (report_.outcome.ok()) CountCommitted();
    report_.steps = steps_.str();
    return std::move(report_);
  }

 private:
  Machine& root() { return machines_.front(); }

  bool IsOver() {
    return !report_.outcome.ok() || (world_.is_calm && !between_runs_ && root().job() != nullptr &&
                                     root().job()->view().finished());
  }

  void Tick() {
    world_.now += !world_.is_calm && dice_.OneIn(50) ? Milliseconds(dice_.Below(3000)) : kTick;
    if (++ticks_ == stormy_ticks_) CalmDown();
    if (ticks_ > stormy_ticks_ + kCalmTicks && report_.outcome.ok())
      report_.outcome = Internal("the job does not finish, though nothing fails any more");
    for (int steps = 1 + dice_.Below(6); steps > 0 && !IsOver(); --steps) {
      Step();
      for (Machine& machine : machines_) machine.Serve();
      Check();
    }
    if (IsOver()) root().StopLoop();
  }

  void Step() {
    Machine& machine = machines_[dice_.Below(machines_.size())];
    if (!world_.is_calm && dice_.OneIn(25)) return Disturb(machine);
    if (&machine == &root() || dice_.OneIn(2)) return devices_[dice_.Below(kDevices)].Act();
    if (machine.job() == nullptr && (world_.is_calm || dice_.OneIn(4))) return Restart(machine);
    dice_.OneIn(2) ? machine.Report() : machine.Work();
  }

  void Disturb(Machine& machine) {
    const auto crash = static_cast<Disk::Crash>(dice_.Below(3));
    switch (dice_.Below(8)) {
      case 0:
        Note(crash == Disk::Crash::kKill ? "kill" : "power cut", machine);
        return machine.disk().CrashSoon(crash, dice_.Below(20));
      case 1:
        Note(crash == Disk::Crash::kKill ? "kill" : "power cut", machine);
        return machine.disk().CrashNow(crash);
      case 2:
        return BetweenRuns([this] { RollBack(); });
      case 3:
        return BetweenRuns([this] { Restart(root()); });
      case 4:
        return SetPaused(dice_.OneIn(4));
      default:
        return PlanFailure(machine);
    }
  }

  void PlanFailure(Machine& machine) {
    const auto call = static_cast<Disk::Call>(dice_.OneIn(2) ? 0 : dice_.Below(4));
    Note("failing disk", machine);
    machine.disk().FailSoon(call, dice_.Below(call == Disk::Call::kStat ? 40 : 6),
                            dice_.OneIn(4) ? 5 : 1);
  }

  void BetweenRuns(std::function<void()> action) {
    between_runs_ = std::move(action);
    if (is_looping_) root().StopLoop();
  }

  void Restart(Machine& machine) {
    if (!world_.is_calm && dice_.OneIn(3)) PlanFailure(machine);
    if (Status started = machine.Restart(); report_.outcome.ok())
      report_.outcome = std::move(started);
    if (world_.is_calm && &machine == &root()) SetPaused(false);
  }

  void RollBack() {
    const uint32_t newest =
        root().job() != nullptr ? root().job()->view().round()->head.record.round : 0;
    if (newest == 0) return;
    if (!world_.is_calm && dice_.OneIn(2)) PlanFailure(root());
    ledger_.NoteRollbackAsked();
    const auto done =
        root().job()->api().admins.RollBack(newest - 1 - dice_.Below(std::min(newest, 2U)));
    Note(done.ok() ? "rollback" : "failed rollback", root());
  }

  void SetPaused(bool paused) {
    if (root().job() == nullptr) return;
    if (root().job()->api().admins.SetPaused(paused).ok())
      Note(paused ? "pause" : "resume", root());
  }

  void CalmDown() {
    world_.log->info("* nothing fails from now on");
    world_.is_calm = true;
    for (Machine& machine : machines_) machine.disk().Heal();
    SetPaused(false);
  }

  // A crashed root's folder is checked once it has rebooted.
  void Check() {
    if (!report_.outcome.ok() || root().disk().has_crashed()) return;
    const std::pair state(root().disk().changes(), static_cast<int64_t>(steps_.tellp()));
    if (std::exchange(last_checked_, state) == state) return;  // Every verdict is among the steps.
    report_.outcome = ledger_.CheckFolder();
    if (report_.outcome.ok() && root().job() != nullptr)
      report_.outcome = ledger_.CheckPublished(*root().job()->view().round());
  }

  void Note(const std::string& event, const Machine& machine) {
    world_.log->info("* {} at {}", event, machine.name());
    ++report_.counts[event];
  }

  void CountCommitted() {
    report_.last_version = ledger_.history().at(0).version;
    for (const Commit& commit : ledger_.history()) {
      for (const Participant& from : commit.record.participants) {
        ++report_.counts[from.relay.empty() ? "direct update" : "relayed update"];
        if (from.task_round < commit.record.round) ++report_.counts["stale update"];
      }
      if (commit.record.evaluation) ++report_.counts["evaluation"];
      if (commit.privacy) ++report_.counts["private round"];
    }
  }

  std::ostringstream steps_;
  Surroundings world_;
  Dice& dice_ = world_.dice;
  const SeededEntropy entropy_{dice_};
  const int stormy_ticks_ = 100 + dice_.Below(400);
  JobConfig config_;
  Ledger ledger_{config_};
  std::deque<Device> devices_;    // Before the machines, which answer their polls as they stop.
  std::deque<Machine> machines_;  // The root first.

  int ticks_ = 0;
  bool is_looping_ = false;
  std::function<void()> between_runs_;
  std::pair<int, int64_t> last_checked_;
  HistoryReport report_;
};

}  // namespace

HistoryReport RunHistory(uint64_t seed, const Path& folder) {
  if (Status written = WriteSafetensors(Device::FirstModel(), folder / "model.safetensors");
      !written.ok())
    return {written};
  return History(seed, folder).Run();
}

}  // namespace fedpress
