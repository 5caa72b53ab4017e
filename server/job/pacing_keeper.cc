#include "server/job/pacing_keeper.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

#include <nlohmann/json.hpp>
#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

using WallTime = std::chrono::sys_time<Milliseconds>;

constexpr Milliseconds kSavePeriod(1000);
constexpr size_t kMostSavedBytes = 100'000;
constexpr Milliseconds kFurthest = std::chrono::days(100);

WallTime WallNow() { return std::chrono::floor<Milliseconds>(std::chrono::system_clock::now()); }

struct Saved {
  Pacer::Memory memory;
  Milliseconds age{0};
};

std::string Serialize(const Pacer::Memory& memory, uint64_t job) {
  nlohmann::json json = {{"job", IdText(job)},
                         {"at_ms", WallNow().time_since_epoch().count()},
                         {"round_ms", memory.round.value_or(Milliseconds(0)).count()}};
  for (const std::vector<Pacer::Memory::Slot>& lane : memory.lanes) {
    nlohmann::json& slots = json["calendars"].emplace_back(nlohmann::json::array());
    for (const auto& [end, devices] : lane) slots.push_back({end.count(), devices});
  }
  return json.dump();
}

Result<Saved> Parse(std::string_view text, uint64_t job) try {
  constexpr double kMostDevices = 1e12;
  const auto span = [](double ms) {
    return Milliseconds(static_cast<int64_t>(std::clamp<double>(ms, 0, kFurthest.count())));
  };
  const nlohmann::json json = nlohmann::json::parse(text);
  if (json.at("job") != IdText(job)) return DataLoss("it is another job's");
  Saved saved{.age = span(static_cast<double>(WallNow().time_since_epoch().count()) -
                          json.at("at_ms").get<double>())};
  if (const Milliseconds round = span(json.at("round_ms")); round.count() > 0)
    saved.memory.round = round;
  for (size_t lane = 0; lane < saved.memory.lanes.size(); ++lane) {
    Milliseconds begin{0};
    for (const nlohmann::json& slot : json.at("calendars").at(lane)) {
      const Milliseconds end = span(slot.at(0));
      const double devices = slot.at(1);
      if (devices < 0 || devices > kMostDevices) return DataLoss("a count is out of range");
      if (end <= begin) continue;
      saved.memory.lanes[lane].push_back({begin = end, devices});
    }
  }
  return saved;
} catch (const nlohmann::json::exception&) {
  return DataLoss("it is damaged");
}

// Records have whole seconds, so this rounds up. Text that cannot be read is taken for now.
Milliseconds TimeSinceClosing(const RoundRecord& record) {
  std::tm parts{};
  if (::strptime(record.closed_at.c_str(), "%Y-%m-%dT%H:%M:%SZ", &parts) == nullptr) return {};
  const WallTime closed(std::chrono::seconds(::timegm(&parts) + 1));
  return std::max(WallNow() - closed, Milliseconds(0));
}

void AddRests(const RoundRecord& record, Time until, std::vector<Rests::Rest>& rests) {
  for (const Participant& participant : record.participants)
    rests.push_back({Rests::IdOf(participant.name), until});
}

}  // namespace

Path PacingKeeper::path() const { return store_.epoch_folder().parent_path() / "PACING"; }

void PacingKeeper::Start() {
  Result<Saved> saved = Saved();
  has_file_ = Exists(path());
  if (has_file_) {
    const Result<std::string> text = ReadFile(path(), kMostSavedBytes);
    saved = text.ok() ? Parse(*text, store_.job().id) : text.status();
  }
  if (!saved.ok()) {
    log_.warn("pacing starts afresh, without {}: {}", path().string(), saved.status().message());
    saved = Saved();
  }
  if (const double seconds = store_.head().record.seconds; !saved->memory.round && seconds > 0)
    saved->memory.round = std::chrono::ceil<Milliseconds>(std::chrono::duration<double>(seconds));

  const std::optional<RoundRules>& evaluation = config_.evaluation.rules;
  scheduler_.SetPacing({.training = config_.round_rules,
                        .evaluators = evaluation ? evaluation->clients_per_round : 0,
                        .seed = Hash64("pacing", config_.seed)},
                       saved->memory, saved->age);
}

// A round that a rollback has replaced has cost its devices as much as any other.
Status PacingKeeper::RestoreRests() {
  const Milliseconds gap = config_.round_rules.min_gap;
  if (gap.count() == 0) return {};
  std::vector<Rests::Rest> rests;
  const auto add = [&](const StoredFile& /*file*/, const Commit& commit) {
    const Milliseconds left = gap - TimeSinceClosing(commit.record);
    if (left.count() > 0) AddRests(commit.record, clock_.Now() + left, rests);
    return left.count() > 0;
  };
  const Snapshot& snapshot = store_.snapshot();
  RETURN_IF_ERROR(snapshot.WalkHistory(add));
  for (const Rollback& rollback : snapshot.head.rollbacks) {
    const Result<Snapshot> replaced = snapshot.BeforeRollback(rollback.number);
    const Status walked = replaced.ok() ? replaced->WalkHistory(add) : replaced.status();
    if (!IsLoss(walked)) RETURN_IF_ERROR(walked);
  }
  std::ranges::sort(rests, {}, &Rests::Rest::until);
  scheduler_.Rest(rests);
  return {};
}

void PacingKeeper::NoteCommitted(const RoundRecord& record) {
  const Milliseconds gap = config_.round_rules.min_gap;
  std::vector<Rests::Rest> rests;
  if (gap.count() > 0) AddRests(record, clock_.Now() + gap, rests);
  scheduler_.Rest(rests);
}

// A fleet that a round or two can use up has nothing to gain from the file.
void PacingKeeper::SaveIfDue(const Scheduler::Fleet& fleet) {
  if (clock_.Now() < next_save_) return;
  next_save_ = clock_.Now() + kSavePeriod;
  Report(fleet);
  has_file_ = has_file_ || fleet.is_paced || fleet.window > 2 * fleet.round;
  if (!has_file_ || !store_.SeemsHeld()) return;
  Result<DraftFile> draft = DraftFile::Create(store_.epoch_folder() / path().filename());
  if (!draft.ok()) return;
  draft->Redirect(path().parent_path());
  const std::string text = Serialize(scheduler_.RememberPacing(), store_.job().id);
  if (draft->file().WriteAt(0, AsBytes(text)).ok()) std::ignore = draft->Rename();
}

void PacingKeeper::Report(const Scheduler::Fleet& fleet) {
  if (!fleet.is_paced || std::exchange(has_reported_, true)) return;
  log_.info(
      "the fleet is larger than selection.max_waiting, so clients that get no task are told when "
      "to come back, and do not wait");
}

}  // namespace fedpress
