#include "server/job_runner.h"

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"
#include "server/evaluation.h"
#include "server/job/job_plan.h"
#include "server/round_closer.h"
#include "server/store/spool.h"

namespace fedpress {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Milliseconds kTick(50);
constexpr Milliseconds kRetryPause(1000);
constexpr Milliseconds kReminderPeriod = std::chrono::minutes(1);

}  // namespace

Status JobRunner::Recover() {
  const Store& store = parts_.store;
  ASSIGN_OR_RETURN(const bool is_paused, store.IsPaused());
  parts_.lobby.SetPaused(is_paused);
  RETURN_IF_ERROR(opener_.Recover());
  const EvaluationConfig& evaluation = parts_.config.evaluation;
  if (const auto& best = store.head().best;
      best && evaluation.best_metric && !HasComparableBest(evaluation, store.head())) {
    parts_.log.warn(
        "evaluation.best or its goal has changed, so the search for the best model starts over at "
        "the next evaluation; until then it is round {}",
        best->round);
  }
  ASSIGN_OR_RETURN(const std::vector<Path> files, store.SpooledFiles(store.head().version));
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, OpenSpooledUpdates(files));
  for (const SpooledUpdate& update : updates) {
    parts_.traffic.Count(
        {.up = update.participant().bytes, .uncompressed_up = UploadedBytes(store.job().tensors)});
  }
  if (const uint32_t done = store.head().record.round; done > 0 || !updates.empty()) {
    parts_.log.info("resuming: {} of {} rounds are committed, and the spool has {}", done,
                    parts_.config.rounds, Counted(updates.size(), "update"));
  }
  return {};
}

void JobRunner::Start(std::string address) {
  const std::lock_guard lock(launch_mutex_);
  address_ = std::move(address);
  Launch();
}

LiveStatus JobRunner::status() const {
  const std::lock_guard lock(announced_mutex_);
  return announced_;
}

Status JobRunner::CheckServing() const {
  return parts_.store.SeemsHeld() ? Status() : Unavailable("this server is no longer the leader");
}

Status JobRunner::Confirm() {
  if (is_rolling_back_) return Unavailable("the server is in the middle of a rollback");
  return parts_.store.Confirm();
}

Result<Rollback> JobRunner::RollBack(uint32_t round) {
  const std::lock_guard lock(launch_mutex_);
  // From the disk, so that a mistake disturbs no round.
  ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Salvage(parts_.config.state_dir));
  RETURN_IF_ERROR(snapshot.FindRollbackTarget(round).status());

  thread_ = {};
  is_rolling_back_ = true;
  parts_.lobby.Abandon();
  Result<Rollback> done = parts_.store.RollBack(round);
  if (done.ok()) parts_.traffic.Deduct(parts_.traffic.Read());
  lateness_ = {};
  std::ignore = Reopen();  // The loop tries again.
  Launch();
  return done;
}

Status JobRunner::Reopen() {
  RETURN_IF_ERROR(parts_.store.SettlePointer());
  RETURN_IF_ERROR(opener_.Recover());
  is_rolling_back_ = false;
  return {};
}

void JobRunner::Launch() {
  Announce(parts_.lobby.Tick(Milliseconds(0)));
  thread_ = std::jthread([this](std::stop_token stop) {
    stop_ = std::move(stop);
    Run();
  });
}

void JobRunner::Run() {
  if (is_rolling_back_ && !Persevere([this] { return Reopen(); })) return;
  while (!IsFinished(parts_.config, parts_.store.head())) {
    if (!(opener_.evaluation_is_due() ? RunEvaluation() : RunRound())) return;
    if (!Persevere([this] { return opener_.OpenNext(); })) return;
  }
  parts_.store.spare_files().Drop();
  const Commit& head = parts_.store.head();
  if (HasStoppedEarly(parts_.config, head)) {
    const EvaluationConfig& evaluation = parts_.config.evaluation;
    parts_.log.log(HasComparableBest(evaluation, head) ? spdlog::level::info : spdlog::level::warn,
                   "stopping early: {}", DescribeEarlyStop(evaluation, head));
  }
  if (HasSpentBudget(parts_.config, head)) {
    parts_.log.warn(
        "stopping after round {}: another could take epsilon from {:.4g} to {:.4g}, past "
        "privacy.epsilon",
        head.record.round, head.privacy->epsilon, head.privacy->next_epsilon);
  }
  parts_.log.info("the job is finished");
  // Relays still call, and their polls need a clock.
  do {
    Announce({}, /*finished=*/true);
  } while (!parts_.config.tls.relays.empty() && Pause(kTick, stop_));
}

bool JobRunner::RunRound() {
  std::optional<Reservation> reservation;
  const auto reserve = [&]() -> Status {
    if (reservation) return {};
    ASSIGN_OR_RETURN(Reservation room, ReserveCommit(parts_));
    reservation.emplace(std::move(room));
    return {};
  };
  if (!Persevere(reserve)) return false;
  const Time opened_at = Clock::now();
  std::optional<ClosedRound> gathered = AwaitUpdates();
  if (!gathered) return false;
  ClosedRound& closed = *gathered;
  if (!parts_.config.round_rules.IsAsynchronous()) parts_.keep_only_uploads_to({});
  if (parts_.config.privacy.secure) {
    Result<SecureSum> sum =
        parts_.secure.Conduct([this](const std::string& what) { return WaitingFor(what)(); });
    if (!sum.ok()) return GiveUpAttempt(sum.status());
    closed.secure = *std::move(sum);
  }
  const Time closed_at = Clock::now();

  std::optional<PreparedCommit> next;
  const auto close = [&]() -> Status {
    RETURN_IF_ERROR(reserve());  // A failed attempt has used the first one up.
    Result<PreparedCommit> prepared = CloseRound(parts_, std::move(reservation.value()), closed,
                                                 WaitingFor("aggregation.command"));
    reservation.reset();
    RETURN_IF_ERROR(parts_.store.CheckUnchanged(parts_.store.master().checksums));
    RETURN_IF_ERROR(parts_.store.CheckUnchanged(parts_.store.state().checksums));
    if (prepared.status().code() == StatusCode::kDataLoss) {
      if (closed.secure) return GiveUpAttempt(prepared.status()) ? Status() : prepared.status();
      RETURN_IF_ERROR(opener_.OpenNext());
      if (parts_.lobby.Tick(Milliseconds(0)).updates < closed.progress.updates) return {};
    }
    ASSIGN_OR_RETURN(next, std::move(prepared));
    return {};
  };
  if (!Persevere(close)) return false;
  if (!next) return closed.secure || RunRound();  // It opens again, without the damaged update.
  const Time folded_at = Clock::now();
  Edition edition = opener_.Patch(*next);
  if (!Persevere([&] { return parts_.store.MakeCurrent(*next); })) return false;
  parts_.traffic.Deduct(next->commit.record.traffic);
  opener_.Advance(std::move(edition));
  parts_.instruments.CountPhase(Phase::kWaiting, closed.began - opened_at);
  parts_.instruments.CountPhase(Phase::kTraining, closed_at - closed.began);
  parts_.instruments.CountPhase(Phase::kAggregating, folded_at - closed_at);
  parts_.instruments.CountPhase(Phase::kCommitting, Clock::now() - folded_at);
  ReportRound();
  return true;
}

bool JobRunner::GiveUpAttempt(const Status& why) {
  if (stop_.stop_requested()) return false;
  parts_.log.warn(
      "a secure attempt at round {} has failed, and the round starts again with fresh keys: {}",
      served()->round(), why.message());
  parts_.instruments.CountFailedAttempt();
  return true;
}

bool JobRunner::RunEvaluation() {
  const EvaluationConfig& config = parts_.config.evaluation;
  const Commit& head = parts_.store.head();
  const Time began = Clock::now();
  Evaluation evaluation;
  PrintedMetrics printed;
  const auto run_command = [&]() -> Status {
    const Result<PrintedMetrics> metrics =
        EvaluateOnServer(parts_, WaitingFor("evaluation.command"));
    RETURN_IF_ERROR(parts_.store.CheckUnchanged(parts_.store.master().checksums));
    RETURN_IF_ERROR(parts_.store.CheckUnchanged(parts_.store.fixed().checksums));
    if (stop_.stop_requested() || metrics.status().code() == StatusCode::kIoError)
      return metrics.status();
    if (metrics.ok()) {
      printed = *metrics;
      evaluation.server_metrics = printed.finite;
      evaluation.warning = printed.Warning();
    }
    evaluation.failure = Within(metrics.status(), "evaluation.command").message();
    return {};
  };
  if (config.command && !Persevere(run_command)) return false;
  if (config.rules && !EvaluateOnClients(evaluation)) return false;

  const Metrics metrics = DecidingMetrics(evaluation, printed);
  const Status has_metric = CheckHasBestMetric(config, metrics);
  PreparedCommit evaluated =
      parts_.store.PrepareEvaluated(evaluation, ChooseBest(config, head, metrics));
  evaluated.commit.fruitless_search = CountIfFruitless(config, head, metrics);
  if (!Persevere([&] { return parts_.store.MakeCurrent(evaluated); })) return false;
  parts_.traffic.Deduct(evaluation.traffic);
  parts_.instruments.CountPhase(Phase::kEvaluating, Clock::now() - began);
  parts_.instruments.CountEvaluation(evaluation);
  const bool lacks_clients = config.rules && evaluation.participants.empty();
  const bool is_whole =
      has_metric.ok() && evaluation.failure.empty() && evaluation.warning.empty() && !lacks_clients;
  parts_.log.log(is_whole ? spdlog::level::info : spdlog::level::warn, "{}{}{}{}",
                 DescribeEvaluation(RoundSummary::Of(head)),
                 lacks_clients ? "; no client reported within evaluation.timeout" : "",
                 has_metric.ok() ? "" : "; ", has_metric.message());
  return true;
}

bool JobRunner::EvaluateOnClients(Evaluation& evaluation) {
  const uint64_t version = served()->id();
  // Afresh, since reports from before a restart have started its time, and the command has used it.
  if (!Persevere([this] { return opener_.OpenNext(); })) return false;
  if (!Persevere([&] { return MakeDirectories(parts_.store.SpoolFolder(version)); })) return false;
  const std::optional<ClosedRound> closed = AwaitUpdates();
  if (!closed) return false;
  evaluation.traffic = parts_.traffic.Read();
  return Persevere([&]() -> Status {
    ASSIGN_OR_RETURN(const std::vector<Path> files, parts_.store.SpooledFiles(version));
    const Result<std::vector<SpooledUpdate>> reports = OpenSpooledUpdates(files);
    const bool has_lost_one = reports.ok() ? reports->size() + closed->relayed.participants.size() <
                                                 closed->progress.updates
                                           : reports.status().code() == StatusCode::kDataLoss;
    if (has_lost_one) RETURN_IF_ERROR(opener_.OpenNext());  // It says which.
    RETURN_IF_ERROR(reports.status());
    evaluation.participants = ParticipantsOf(*reports);
    closed->relayed.AddParticipantsTo(evaluation.participants);
    return {};
  });
}

// The round opens again if a relay goes before it has sent its sum.
std::optional<ClosedRound> JobRunner::AwaitUpdates() {
  while (const std::optional<Lobby::Progress> progress = AwaitClose()) {
    const Time began = Clock::now() - progress->age;
    Result<Relayed> relayed = parts_.relays.Collect(WaitingFor("the relays' sums"));
    if (relayed.ok())
      return ClosedRound{*progress, began, opener_.participation(), std::nullopt,
                         *std::move(relayed)};
    if (!stop_.stop_requested())
      parts_.log.warn("round {} goes on: {}", served()->round(), relayed.status().message());
  }
  return std::nullopt;
}

std::optional<Lobby::Progress> JobRunner::AwaitClose() {
  parts_.lobby.Admit();
  Time next_reminder = Clock::now() + kReminderPeriod;
  bool was_overdue = false;
  while (!stop_.stop_requested()) {
    Lobby::Progress progress = parts_.lobby.Tick(kTick);
    Announce(progress);
    if (progress.ready_to_fold) return progress;
    WatchDisk(progress.trouble);
    if (std::exchange(was_overdue, progress.overdue) != progress.overdue ||
        Clock::now() >= next_reminder) {
      parts_.log.log(
          progress.overdue && !progress.paused ? spdlog::level::warn : spdlog::level::info,
          DescribeWait(announced_));
      next_reminder = Clock::now() + kReminderPeriod;
    }
  }
  return std::nullopt;
}

// The round goes on meanwhile, since its commit may be what frees the disk.
void JobRunner::WatchDisk(const std::optional<Lobby::Trouble>& trouble) {
  if (!trouble) return next_disk_try_.reset();
  if (!next_disk_try_) {
    parts_.log.error("tasks are held back, waiting for {}", trouble->reason);
  } else if (Clock::now() < *next_disk_try_) {
    return;
  } else if (parts_.store.TryDisk(trouble->bytes_needed).ok()) {
    parts_.log.info("the disk works again");
    parts_.lobby.Admit();
  }
  next_disk_try_ = Clock::now() + kRetryPause;
}

void JobRunner::ReportRound() {
  const RoundRecord& record = parts_.store.head().record;
  parts_.log.log(record.failure.empty() ? spdlog::level::info : spdlog::level::warn,
                 DescribeRound(RoundSummary::Of(parts_.store.head()), parts_.config.rounds));
  parts_.instruments.CountRound(record);
  if (parts_.config.round_rules.extra_places > 0) return;  // Then some are late by design.
  for (const std::string& client : lateness_.Note(record)) {
    parts_.log.warn(
        "client {} has been too late {} times in a row, so its data is not in the model; a longer "
        "job.round_timeout or job.grace would wait for it",
        client, LatenessWatch::kTimesBeforeWarning);
  }
}

bool JobRunner::Persevere(const std::function<Status()>& step) {
  Time next_reminder = Clock::now();
  Milliseconds pause = kRetryPause;
  while (!stop_.stop_requested()) {
    const Status status = step();
    if (status.ok()) return true;
    if (stop_.stop_requested() || !parts_.store.damage().ok()) break;
    parts_.store.spare_files().Drop();  // Their disk may be what is missing.
    const bool is_command = status.code() == StatusCode::kUnavailable;
    // Each failure of a command gets its line, and Python's simulate counts them.
    if (is_command || Clock::now() >= next_reminder) {
      parts_.log.error("round {} is held up, and will be retried: {}", served()->round(),
                       status.message());
      next_reminder = Clock::now() + kReminderPeriod;
    }
    parts_.lobby.Hold(served()->id(), is_command ? Lobby::Trouble{status.message()}
                                                 : Lobby::Trouble::WithDisk(status));
    for (const Time until = Clock::now() + pause; Clock::now() < until && Pause(kTick, stop_);) {
      Announce(parts_.lobby.Tick(Milliseconds(0)));
    }
    if (is_command) pause = std::min(2 * pause, kReminderPeriod);
  }
  return false;
}

KeepWaiting JobRunner::WaitingFor(std::string what) {
  return [this, what = std::move(what), next_tick = Time()]() mutable {
    if (Clock::now() >= next_tick) {
      Lobby::Progress progress = parts_.lobby.Tick(Milliseconds(0));
      progress.waiting_for = what;
      Announce(progress);
      next_tick = Clock::now() + kTick;
    }
    return !stop_.stop_requested();
  };
}

void JobRunner::Announce(const Lobby::Progress& progress, bool finished) {
  LiveStatus status{.address = address_,
                    .committed = parts_.store.head().record.round,
                    .rounds = parts_.config.rounds,
                    .updates = progress.updates,
                    .updates_wanted = progress.updates_wanted,
                    .waiting_clients = progress.waiting_clients,
                    .waiting_for = progress.waiting_for,
                    .paused = progress.paused,
                    .evaluating = opener_.evaluation_is_due(),
                    .finished = finished};
  if (const auto& account = parts_.store.head().privacy) status.epsilon = account->epsilon;
  parts_.secure.parking().Tick(Clock::now());
  parts_.relays.Tick(progress);
  if (progress.paused) status.waiting_for = "`fedpress resume`";
  if (progress.trouble) status.waiting_for = progress.trouble->reason;
  if (status == announced_) return;
  parts_.store.Announce(status);
  const std::lock_guard lock(announced_mutex_);
  announced_ = status;
}

}  // namespace fedpress
