#include "server/job/job_loop.h"

#include <algorithm>
#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/accounting/accountant.h"
#include "server/config/job_plan.h"
#include "server/config/privacy_account.h"
#include "server/job/round_hook.h"
#include "server/job/simulated_round.h"
#include "server/modes/best_model.h"
#include "server/modes/privacy/participation.h"
#include "server/telemetry/round_log.h"

namespace fedpress {
namespace {

constexpr Milliseconds kRetryPause(1000);
constexpr Milliseconds kReminderPeriod = std::chrono::minutes(1);

}  // namespace

void JobLoop::Run() {
  if (is_rolling_back_ && !Retry([this] { return Reopen(); })) return;
  while (FollowRoundHook()) {
    if (opener_.round()->kind == OpenRound::Kind::kFinished) return Finish();
    if (!RunRound(*opener_.round())) return;
    if (!Retry([this] { return OpenNext(); })) return;
  }
}

// The next round is open already, so that no receipt waits for the hook; but it is not admitted.
bool JobLoop::FollowRoundHook() {
  const OpenRound::Kind next = opener_.round()->kind;
  if (next != OpenRound::Kind::kTraining && next != OpenRound::Kind::kFinished) return true;
  bool changes_next = false;
  const auto call = [&]() -> Status {
    ASSIGN_OR_RETURN(changes_next, CallRoundHook(config_, store_, keep_waiting_));
    return {};
  };
  return Retry(call) && (!changes_next || Retry([this] { return OpenNext(); }));
}

bool JobLoop::RunRound(const OpenRound& round) {
  RoundMode& mode =
      round.kind == OpenRound::Kind::kTraining ? *modes_.training : *modes_.evaluation;
  const Time opened_at = clock_.Now();
  Announce(scheduler_.Tick());
  if (!Retry([&] { return mode.Begin(keep_waiting_); })) return false;

  const auto simulate = [&] {
    return SimulateRound(config_, round, scheduler_, clock_, keep_waiting_);
  };
  if (config_.hooks.simulation && round.kind != OpenRound::Kind::kServerEvaluation &&
      !Retry(simulate))
    return false;

  std::optional<ClosedRound> closed = Collect(round, opened_at);
  if (!closed) return false;
  if (!config_.round_rules.IsAsynchronous()) drop_unfinished_uploads_();

  std::optional<PreparedCommit> next;
  const auto close = [&]() -> Status {
    ASSIGN_OR_RETURN(next, Close(mode, *closed));
    return {};
  };
  if (!Retry(close)) return false;
  if (!next) return true;  // The same round opens again.

  const Time prepared_at = clock_.Now();
  if (!MakeCurrent(*next)) return false;
  mode.OnCommitted(*closed, prepared_at);
  return true;
}

// A round that has closed opens again if a relay goes before it has sent its sum.
std::optional<ClosedRound> JobLoop::Collect(const OpenRound& round, Time opened_at) {
  if (round.kind == OpenRound::Kind::kServerEvaluation) return ClosedRound{opened_at};
  while (const std::optional<Scheduler::Progress> progress = AwaitClose()) {
    const Time first_task_at = clock_.Now() - progress->age;
    Result<Relayed> relayed = relays_.Collect(keep_waiting_);
    if (relayed.ok())
      return ClosedRound{opened_at, first_task_at, clock_.Now(), *progress, *std::move(relayed)};
    if (!stop_.stop_requested())
      log_.warn("round {} goes on: {}", round.number, relayed.status().message());
  }
  return std::nullopt;
}

std::optional<Scheduler::Progress> JobLoop::AwaitClose() {
  scheduler_.Admit();
  Time next_reminder = clock_.Now() + kReminderPeriod;
  for (bool was_overdue = false; !stop_.stop_requested(); clock_.Sleep(kTick)) {
    Scheduler::Progress progress = scheduler_.Tick();
    Announce(progress);
    if (progress.ready_to_fold) return progress;
    WatchDisk(progress.trouble);
    if (std::exchange(was_overdue, progress.overdue) != progress.overdue ||
        clock_.Now() >= next_reminder) {
      log_.log(progress.overdue && !progress.paused ? spdlog::level::warn : spdlog::level::info,
               DescribeWait(status()));
      next_reminder = clock_.Now() + kReminderPeriod;
    }
  }
  return std::nullopt;
}

// Opening a round again drops its damaged updates, whose places then go out again.
Result<std::optional<PreparedCommit>> JobLoop::Close(RoundMode& mode, ClosedRound& closed) {
  Result<std::optional<PreparedCommit>> next = mode.Close(closed, keep_waiting_);
  if (next.status().code() != StatusCode::kDataLoss) return next;
  RETURN_IF_ERROR(opener_.Open(opener_.round()->kind));
  if (scheduler_.Tick().updates < closed.progress.updates) return std::nullopt;
  return next;
}

bool JobLoop::MakeCurrent(PreparedCommit& next) {
  const bool has_new_model = next.commit.version != store_.head().version;
  if (has_new_model) opener_.BeforeCommit(next);
  if (!Retry([&] { return store_.MakeCurrent(next); })) return false;
  if (!has_new_model) return true;
  opener_.AfterCommit();
  pacing_.NoteCommitted(store_.head().record);
  return true;
}

void JobLoop::Finish() {
  store_.spare_files().Drop();
  const Commit& head = store_.head();
  if (HasStoppedEarly(config_, head)) {
    log_.log(
        HasComparableBest(config_.evaluation, head) ? spdlog::level::info : spdlog::level::warn,
        "stopping early: {}", DescribeEarlyStop(config_.evaluation, head));
  }
  if (HasSpentBudget(config_, head)) {
    log_.warn(
        "stopping after round {}: another could take epsilon from {} to {}, past "
        "privacy.epsilon",
        head.record.round, RoundedUp(head.privacy->epsilon), RoundedUp(head.privacy->next_epsilon));
  }
  if (HasHookStopped(config_, store_.steering()))
    log_.info("stopping early: the on_round hook has asked for it");
  log_.info(opener_.round()->is_stopped ? "an admin has stopped the job" : "the job is finished");
  Announce({}, /*finished=*/true);
  // Relays still call, and their long polls have to time out.
  while (relays_.is_in_use() && !stop_.stop_requested()) {
    clock_.Sleep(kTick);
    Announce({}, /*finished=*/true);
  }
}

Status JobLoop::OpenNext() {
  ASSIGN_OR_RETURN(const OpenRound::Kind kind, opener_.Plan());
  return opener_.Open(kind);
}

// At the start, and after a rollback whether or not that has succeeded.
Status JobLoop::Reopen() {
  RETURN_IF_ERROR(store_.SettlePointer());
  ASSIGN_OR_RETURN(std::optional<PrivacySpent> account, AccountOf(config_, &store_.snapshot()));
  store_.Restate(std::move(account));
  opener_.LoadHead();
  RETURN_IF_ERROR(modes_.training->Recover());
  RETURN_IF_ERROR(modes_.evaluation->Recover());
  RETURN_IF_ERROR(OpenNext());
  is_rolling_back_ = false;
  return {};
}

Status JobLoop::Recover() {
  ASSIGN_OR_RETURN(const bool is_paused, store_.IsPaused());
  scheduler_.SetPaused(is_paused);
  pacing_.Start();
  RETURN_IF_ERROR(pacing_.RestoreRests());
  RETURN_IF_ERROR(Reopen());

  const Commit& head = store_.head();
  if (head.best && config_.evaluation.best_metric && !HasComparableBest(config_.evaluation, head)) {
    log_.warn(
        "evaluation.best or its goal has changed, so the search for the best model starts over at "
        "the next evaluation; until then it is round {}",
        head.best->round);
  }
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, store_.OpenSpool(head.version));
  for (const SpooledUpdate& update : updates) {
    telemetry_.traffic().Count(
        {.up = update.participant().bytes, .uncompressed_up = UploadedBytes(store_.job().tensors)});
  }
  if (head.record.round > 0 || !updates.empty()) {
    log_.info("resuming: {} of {} rounds are committed, and the spool has {}", head.record.round,
              config_.rounds, Counted(updates.size(), "update"));
  }
  return {};
}

std::vector<RoundDriver::Loop> JobLoop::Loops(const std::string& address) {
  address_ = address;
  Announce(scheduler_.Tick());
  return {[this](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { clock_.Wake(); });
    stop_ = stop;
    Run();
  }};
}

Result<Rollback> JobLoop::RollBack(uint32_t round) {
  is_rolling_back_ = true;
  scheduler_.Abandon();
  Result<Rollback> done = store_.RollBack(round, ChargedForUnrecorded);
  if (done.ok()) telemetry_.traffic().Deduct(telemetry_.traffic().Read());
  std::ignore = Reopen();  // The loop tries again.
  return done;
}

LiveStatus JobLoop::status() const {
  const MutexLock lock(mutex_);
  return announced_;
}

Status JobLoop::CheckServing() const {
  return store_.SeemsHeld() ? Status() : Unavailable("this server is no longer the leader");
}

Status JobLoop::Confirm() {
  if (is_rolling_back_) return Unavailable("the server is in the middle of a rollback");
  return store_.Confirm();
}

bool JobLoop::Retry(const std::function<Status()>& step) {
  Time next_reminder = clock_.Now();
  Milliseconds pause = kRetryPause;
  while (!stop_.stop_requested()) {
    const Status status = step();
    if (status.ok()) return true;
    if (stop_.stop_requested() || !store_.damage().ok()) break;
    if (status.code() ==
        StatusCode::kCancelled) {  // By the hooks' process, which stops the server next.
      clock_.Sleep(kTick);
      continue;
    }
    store_.spare_files().Drop();  // Their disk may be what is missing.

    const std::shared_ptr<const OpenRound> round = opener_.round();
    const bool is_command = status.code() == StatusCode::kUnavailable;
    // Each failure of a command gets its line, and Python's simulate counts them.
    if (is_command || clock_.Now() >= next_reminder) {
      log_.error("round {} is held up, and will be retried: {}", round->number, status.message());
      next_reminder = clock_.Now() + kReminderPeriod;
    }
    const bool is_disk = !is_command && status.code() != StatusCode::kInternal;
    scheduler_.Hold(round->version, is_disk ? Scheduler::Trouble::WithDisk(status)
                                            : Scheduler::Trouble{status.message()});
    for (const Time until = clock_.Now() + pause;
         clock_.Now() < until && !stop_.stop_requested();) {
      clock_.Sleep(kTick);
      Announce(scheduler_.Tick());
    }
    if (is_command) pause = std::min(2 * pause, kReminderPeriod);
  }
  return false;
}

// The round goes on meanwhile, since its commit may be what frees the disk.
void JobLoop::WatchDisk(const std::optional<Scheduler::Trouble>& trouble) {
  if (!trouble) return next_disk_try_.reset();
  if (!next_disk_try_) {
    log_.error("tasks are held back, waiting for {}", trouble->reason);
  } else if (clock_.Now() < *next_disk_try_) {
    return;
  } else if (store_.TryDisk(trouble->bytes_needed).ok()) {
    log_.info("the disk works again");
    scheduler_.Admit();
  }
  next_disk_try_ = clock_.Now() + kRetryPause;
}

bool JobLoop::TickWhileWaitingFor(const std::string& what) {
  if (clock_.Now() >= next_tick_) {
    Scheduler::Progress progress = scheduler_.Tick();
    progress.waiting_for = what;
    Announce(progress);
    next_tick_ = clock_.Now() + kTick;
  }
  return !stop_.stop_requested();
}

void JobLoop::Announce(const Scheduler::Progress& progress, bool finished) {
  modes_.training->Tick(clock_.Now());
  modes_.evaluation->Tick(clock_.Now());
  relays_.Tick(progress);
  if (!finished) pacing_.SaveIfDue(progress.fleet);

  const OpenRound::Kind kind = opener_.round()->kind;
  LiveStatus now{.address = address_,
                 .committed = store_.head().record.round,
                 .rounds = config_.rounds,
                 .updates = progress.updates,
                 .updates_wanted = progress.updates_wanted,
                 .waiting_clients = progress.waiting_clients,
                 .waiting_for = progress.waiting_for,
                 .paused = progress.paused,
                 .evaluating = kind == OpenRound::Kind::kEvaluation ||
                               kind == OpenRound::Kind::kServerEvaluation,
                 .finished = finished};
  if (const auto& account = store_.head().privacy) now.epsilon = account->epsilon;
  if (progress.paused) now.waiting_for = "`fedpress resume`";
  if (progress.trouble) now.waiting_for = progress.trouble->reason;
  if (now == status()) return;
  store_.Announce(now);
  const MutexLock lock(mutex_);
  announced_ = now;
}

}  // namespace fedpress
