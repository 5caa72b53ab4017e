#include "server/job_runner.h"

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/aggregation/fold.h"
#include "server/store/spool.h"

namespace fedpress {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Milliseconds kTick(50);
constexpr Milliseconds kRetryPause(1000);
constexpr Milliseconds kReminderPeriod = std::chrono::minutes(1);

std::vector<Participant> ParticipantsOf(const std::vector<SpooledUpdate>& updates) {
  std::vector<Participant> participants;
  participants.reserve(updates.size());
  for (const SpooledUpdate& update : updates) participants.push_back(update.participant());
  return participants;
}

Result<std::vector<SpooledUpdate>> OpenSpool(const Store& store) {
  ASSIGN_OR_RETURN(const std::vector<Path> files, store.SpooledFiles());
  return OpenSpooledUpdates(files);
}

}  // namespace

Status JobRunner::Recover() {
  parts_.lobby.SetPaused(parts_.store.IsPaused());
  RETURN_IF_ERROR(
      ReopenRound(OrPlain(parts_.patcher.Load(), parts_.store.head(), parts_.store.master())));
  const size_t updates = parts_.lobby.Tick(Milliseconds(0)).updates;
  if (const uint32_t done = parts_.store.head().record.round; done > 0 || updates > 0) {
    parts_.log.info("resuming: {} of {} rounds are committed, and {} updates are spooled", done,
                    parts_.config.rounds, updates);
  }
  return {};
}

// An update that the disk has damaged cannot be had back, so its place is handed out again.
Status JobRunner::ReopenRound(Edition edition) {
  ASSIGN_OR_RETURN(const std::vector<Path> files, parts_.store.SpooledFiles());
  std::vector<Participant> accepted;
  std::vector<Absence> lost;
  for (const Path& file : files) {
    const Result<SpooledUpdate> update = SpooledUpdate::Open(file);
    const Status whole = update.ok() ? update->Verify(parts_.config.registry) : update.status();
    if (whole.ok()) {
      accepted.push_back(update->participant());
      continue;
    }
    if (whole.code() != StatusCode::kDataLoss) return whole;
    parts_.log.error("dropped an accepted update, whose place goes out again: {}", whole.message());
    if (update.ok()) lost.push_back({update->participant().name, "damaged", whole.message()});
    Discard(file);
  }
  OpenNextRound(std::move(edition), accepted);
  for (Absence& absence : lost) parts_.lobby.NoteAbsence(served()->id(), std::move(absence));
  return {};
}

void JobRunner::Start(std::string address) {
  address_ = std::move(address);
  Announce(parts_.lobby.Tick(Milliseconds(0)));
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

std::shared_ptr<ServedVersion> JobRunner::served() const {
  const std::lock_guard lock(served_mutex_);
  return served_;
}

void JobRunner::Run(const std::stop_token& stop) {
  while (parts_.store.head().record.round < parts_.config.rounds) {
    if (!RunRound(stop)) return;
  }
  parts_.log.info("the job is finished");
  Announce({});
  finished_ = true;
}

bool JobRunner::RunRound(const std::stop_token& stop) {
  std::optional<Reservation> reservation;
  const auto reserve = [&]() -> Status {
    if (reservation) return {};
    ASSIGN_OR_RETURN(Reservation room,
                     parts_.store.Reserve(parts_.config.round_rules.clients_per_round));
    reservation.emplace(std::move(room));
    return {};
  };
  if (!Persevere(stop, reserve)) return false;
  parts_.lobby.Admit();
  const std::optional<Lobby::Progress> closed = AwaitClose(stop);
  if (!closed) return false;
  parts_.on_round_closed();

  const Time started = Clock::now() - closed->age;
  std::optional<Outcome> outcome;
  const auto fold = [&]() -> Status {
    RETURN_IF_ERROR(reserve());  // A failed attempt has used the first one up.
    Result<Outcome> folded = Fold(std::move(reservation.value()), *closed, started);
    reservation.reset();
    if (folded.status().code() == StatusCode::kDataLoss) {
      RETURN_IF_ERROR(ReopenRound(served()->edition()));
      if (parts_.lobby.Tick(Milliseconds(0)).updates < closed->updates) return {};
    }
    ASSIGN_OR_RETURN(outcome, std::move(folded));
    return {};
  };
  if (!Persevere(stop, fold)) return false;
  if (!outcome) return true;  // The round is open again.
  if (!Persevere(stop, [&] { return parts_.store.MakeCurrent(outcome->next); })) return false;
  ReportRound();
  OpenNextRound(std::move(outcome->edition), {});
  return true;
}

void JobRunner::OpenNextRound(Edition edition, const std::vector<Participant>& accepted) {
  const Store& store = parts_.store;
  auto version = std::make_shared<ServedVersion>(store.head(), std::move(edition),
                                                 parts_.config.seed, parts_.workshop);
  std::map<std::string, uint64_t> update_ids;
  for (const Participant& participant : accepted) {
    update_ids.emplace(participant.name, participant.update_id);
    version->Count(
        {.up = participant.bytes, .uncompressed_up = UploadedBytes(store.job().tensors)});
  }
  {
    const std::lock_guard lock(served_mutex_);
    served_.swap(version);
  }
  if (store.head().record.round < parts_.config.rounds) {
    parts_.lobby.Open(store.head().version, update_ids);
  } else {
    parts_.lobby.Finish();
  }
}

std::optional<Lobby::Progress> JobRunner::AwaitClose(const std::stop_token& stop) {
  Time next_reminder = Clock::now() + kReminderPeriod;
  bool was_overdue = false;
  while (!stop.stop_requested()) {
    Lobby::Progress progress = parts_.lobby.Tick(kTick);
    Announce(progress);
    if (progress.ready_to_fold) return progress;
    WatchDisk(progress.trouble);
    if (std::exchange(was_overdue, progress.overdue) != progress.overdue ||
        Clock::now() >= next_reminder) {
      parts_.log.log(
          progress.overdue && !progress.paused ? spdlog::level::warn : spdlog::level::info,
          "round {} is waiting for {}", announced_.round, announced_.waiting_for);
      next_reminder = Clock::now() + kReminderPeriod;
    }
  }
  return std::nullopt;
}

// The round goes on meanwhile, since its commit may be what frees the disk.
void JobRunner::WatchDisk(const std::optional<Lobby::Trouble>& trouble) {
  if (!trouble) return next_disk_try_.reset();
  if (!next_disk_try_) {
    parts_.log.error("tasks are held back until the disk works: {}", trouble->reason);
  } else if (Clock::now() < *next_disk_try_) {
    return;
  } else if (parts_.store.TryDisk(trouble->bytes_needed).ok()) {
    parts_.log.info("the disk works again");
    parts_.lobby.Admit();
  }
  next_disk_try_ = Clock::now() + kRetryPause;
}

Result<JobRunner::Outcome> JobRunner::Fold(Reservation reservation, const Lobby::Progress& closed,
                                           Time started) {
  Store& store = parts_.store;
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, OpenSpool(store));
  if (updates.size() < closed.updates)
    return DataLoss("an accepted update has gone from the spool");
  RoundRecord record{.participants = ParticipantsOf(updates),
                     .absences = closed.absences,
                     .traffic = served()->Counted()};
  const Status folded =
      fedpress::Fold({store.job().tensors, store.master(), updates, parts_.config.registry},
                     reservation.master, parts_.workshop.pool);
  if (folded.code() == StatusCode::kFailedPrecondition) {
    record.failure = folded.message();
  } else {
    RETURN_IF_ERROR(folded);
  }
  record.seconds = std::chrono::duration<double>(Clock::now() - started).count();
  record.closed_at = UtcText(std::time(nullptr));
  ASSIGN_OR_RETURN(PreparedCommit next, store.Prepare(std::move(reservation), std::move(record)));
  Result<Edition> patched = parts_.patcher.Advance(served()->edition(), next, served()->seed());
  Edition edition = OrPlain(std::move(patched), next.commit, next.master);
  return Outcome{std::move(next), std::move(edition)};
}

Edition JobRunner::OrPlain(Result<Edition> edition, const Commit& commit,
                           const MappedModel& master) const {
  if (edition.ok()) return *std::move(edition);
  parts_.log.warn("every client will get a full download, since patches failed: {}",
                  edition.status().message());
  return Edition::Plain(commit, master);
}

void JobRunner::ReportRound() {
  const RoundRecord& record = parts_.store.head().record;
  parts_.log.log(record.failure.empty() ? spdlog::level::info : spdlog::level::warn,
                 DescribeRound(record, parts_.config.rounds));
  for (const std::string& client : lateness_.Note(record)) {
    parts_.log.warn(
        "client {} has been too late {} times in a row, so its data is not in the model; a longer "
        "job.round_timeout or job.grace would wait for it",
        client, LatenessWatch::kTimesBeforeWarning);
  }
}

bool JobRunner::Persevere(const std::stop_token& stop, const std::function<Status()>& step) {
  Time next_reminder = Clock::now();
  while (!stop.stop_requested()) {
    const Status status = step();
    if (status.ok()) return true;
    if (Clock::now() >= next_reminder) {
      parts_.log.error("round {} is held up, and will be retried: {}", served()->round(),
                       status.message());
      next_reminder += kReminderPeriod;
    }
    parts_.lobby.Hold(served()->id(), {status.message()});
    for (auto paused = Milliseconds(0); paused < kRetryPause && !stop.stop_requested();
         paused += kTick) {
      Announce(parts_.lobby.Tick(Milliseconds(0)));
      std::this_thread::sleep_for(kTick);
    }
  }
  return false;
}

void JobRunner::Announce(const Lobby::Progress& progress) {
  LiveStatus status{address_,
                    served()->round(),
                    progress.updates,
                    progress.waiting_clients,
                    progress.waiting_for,
                    progress.paused};
  if (progress.paused) status.waiting_for = "`fedpress resume`";
  if (progress.trouble) status.waiting_for = "the state folder: " + progress.trouble->reason;
  if (status == announced_) return;
  parts_.store.Announce(status);
  announced_ = status;
}

}  // namespace fedpress
