#include "server/job_runner.h"

#include <fmt/chrono.h>
#include <spdlog/logger.h>

#include "core/errors.h"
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
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, OpenSpool(parts_.store));
  OpenNextRound(OrPlain(parts_.patcher.Load(), parts_.store.head(), parts_.store.master()),
                ParticipantsOf(updates));
  if (const uint32_t done = parts_.store.head().record.round; done > 0 || !updates.empty()) {
    parts_.log.info("resuming: {} of {} rounds are committed, and {} updates are spooled", done,
                    parts_.config.rounds, updates.size());
  }
  return {};
}

void JobRunner::Start(std::string address) {
  address_ = std::move(address);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

std::shared_ptr<ServedVersion> JobRunner::served() const {
  const std::lock_guard lock(served_mutex_);
  return served_;
}

void JobRunner::Run(const std::stop_token& stop) {
  std::optional<Reservation> reservation;
  const auto reserve = [&]() -> Status {
    if (reservation) return {};
    ASSIGN_OR_RETURN(Reservation room,
                     parts_.store.Reserve(parts_.config.round_rules.clients_per_round));
    reservation.emplace(std::move(room));
    return {};
  };

  while (parts_.store.head().record.round < parts_.config.rounds) {
    if (!Persevere(stop, reserve)) return;
    parts_.lobby.Admit();
    const std::optional<Lobby::Progress> closed = AwaitClose(stop);
    if (!closed) return;
    parts_.on_round_closed();

    const Time started = Clock::now() - closed->age;
    Edition edition;
    const auto commit = [&]() -> Status {
      RETURN_IF_ERROR(reserve());  // A failed attempt has used the first one up.
      Reservation room = std::move(reservation.value());
      reservation.reset();
      ASSIGN_OR_RETURN(edition, FoldAndCommit(std::move(room), started));
      return {};
    };
    if (!Persevere(stop, commit)) return;
    ReportRound(closed->unfinished);
    OpenNextRound(std::move(edition), {});
  }
  parts_.log.info("the job is finished");
  Announce({});
  finished_ = true;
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
  while (!stop.stop_requested()) {
    Lobby::Progress progress = parts_.lobby.Tick(kTick);
    Announce(progress);
    if (progress.ready_to_fold) return progress;
    if (Clock::now() >= next_reminder) {
      parts_.log.info("round {} is waiting for {}", announced_.round, progress.waiting_for);
      next_reminder += kReminderPeriod;
    }
  }
  return std::nullopt;
}

Result<Edition> JobRunner::FoldAndCommit(Reservation reservation, Time started) {
  Store& store = parts_.store;
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, OpenSpool(store));
  RoundRecord record{.participants = ParticipantsOf(updates), .traffic = served()->Counted()};
  const Status folded = Fold({store.job().tensors, store.master(), updates, parts_.config.registry},
                             reservation.master, parts_.workshop.pool);
  if (folded.code() == StatusCode::kFailedPrecondition) {
    record.failure = folded.message();
  } else {
    RETURN_IF_ERROR(folded);
  }
  record.seconds = std::chrono::duration<double>(Clock::now() - started).count();
  record.closed_at = fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::now()));
  ASSIGN_OR_RETURN(PreparedCommit next, store.Prepare(std::move(reservation), std::move(record)));
  Result<Edition> patched = parts_.patcher.Advance(served()->edition(), next, served()->seed());
  Edition edition = OrPlain(std::move(patched), next.commit, next.master);
  RETURN_IF_ERROR(store.MakeCurrent(std::move(next)));
  return edition;
}

Edition JobRunner::OrPlain(Result<Edition> edition, const Commit& commit,
                           const MappedModel& master) const {
  if (edition.ok()) return *std::move(edition);
  parts_.log.warn("every client will get a full download, since patches failed: {}",
                  edition.status().message());
  return Edition::Plain(commit, master);
}

void JobRunner::ReportRound(const std::set<std::string>& late) {
  const RoundRecord& record = parts_.store.head().record;
  parts_.log.log(record.failure.empty() ? spdlog::level::info : spdlog::level::warn,
                 DescribeRound(record, parts_.config.rounds));
  for (const std::string& client : lateness_.Note(record, late)) {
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
    for (auto paused = Milliseconds(0); paused < kRetryPause && !stop.stop_requested();
         paused += kTick) {
      Lobby::Progress progress = parts_.lobby.Tick(Milliseconds(0));
      progress.waiting_for = "the state folder: " + status.message();
      Announce(progress);
      std::this_thread::sleep_for(kTick);
    }
  }
  return false;
}

void JobRunner::Announce(const Lobby::Progress& progress) {
  const LiveStatus status{address_, served()->round(), progress.updates, progress.waiting_clients,
                          progress.waiting_for};
  if (status == announced_) return;
  parts_.store.Announce(status);
  announced_ = status;
}

}  // namespace fedpress
