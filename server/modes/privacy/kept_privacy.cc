#include "server/modes/privacy/kept_privacy.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/hash.h"
#include "privacy/neighbourhood.h"

namespace fedpress {
namespace {

struct StoredFewest {
  uint64_t job_id;
  uint64_t fewest;
  uint64_t checksum;
};

// Nothing, unless it is stored for this very job.
Result<std::optional<uint64_t>> ReadFewest(const Path& folder, const JobRecord& job) {
  const Path path = folder / kFewestInSumFile;
  if (!Exists(path)) return std::nullopt;
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, 4096));
  if (bytes.size() == sizeof(StoredFewest)) {
    const auto stored = Load<StoredFewest>(AsBytes(bytes));
    if (stored.checksum == Hash64(stored.fewest, stored.job_id))
      return stored.job_id == job.id ? std::optional(stored.fewest) : std::nullopt;
  }
  return DataLoss(
      "{} is damaged. Restore it; or see that job.min_clients is no lower than at the job's start, "
      "and delete the file",
      path.string());
}

Status CheckFewestInSum(const JobConfig& config, const JobRecord& job) {
  ASSIGN_OR_RETURN(const std::optional<uint64_t> kept, ReadFewest(config.state_dir, job));
  const auto min_clients = static_cast<uint32_t>(config.round_rules.min_clients);
  if (!kept || FewestInSum(min_clients) >= *kept) return {};
  return FailedPrecondition(
      "{} holds a job that unmasks no sum of fewer than {} updates, and a job.min_clients of {} "
      "would allow {}. Make it {} or more, or export the model and start a job from it with a new "
      "server.state_dir",
      config.state_dir.string(), *kept, min_clients, FewestInSum(min_clients),
      *kept + (*kept - 1) / 2);
}

}  // namespace

Status CheckSamePrivacy(const JobConfig& config, const JobRecord& job) {
  std::map<std::string, std::string> was = job.privacy;
  std::map<std::string, std::string> now = config.privacy.FixedSettings();
  for (const auto& [key, value] : was) now.try_emplace(key, "absent");
  for (const auto& [key, value] : now) {
    if (const std::string& before = was.try_emplace(key, "absent").first->second; before != value) {
      return FailedPrecondition(
          "{} holds a job whose {}{} was {}, and is now {}. Undo the change, or export the "
          "model and start a job from it with a new server.state_dir, or a new name if it was "
          "submitted",
          config.state_dir.string(), key.find('.') == std::string::npos ? "privacy." : "", key,
          before, value);
    }
  }
  return config.privacy.secure ? CheckFewestInSum(config, job) : Status();
}

Status KeepFewestInSum(const JobConfig& config, const Snapshot& snapshot, spdlog::logger& log) {
  if (!config.privacy.secure) return {};
  ASSIGN_OR_RETURN(const std::optional<uint64_t> kept, ReadFewest(config.state_dir, snapshot.job));
  if (kept) return {};

  // Earlier cohorts show the most that job.min_clients can have been, which is no ground to refuse.
  const uint32_t fewest = FewestInSum(static_cast<uint32_t>(config.round_rules.min_clients));
  std::optional<uint32_t> smallest_cohort;
  RETURN_IF_ERROR(snapshot.WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
    if (const std::optional<SecureSummary>& secure = commit.record.secure)
      smallest_cohort = std::min(secure->cohort, smallest_cohort.value_or(UINT32_MAX));
    return true;
  }));
  if (smallest_cohort && fewest < FewestInSum(*smallest_cohort)) {
    log.warn(
        "the job has no record of its first job.min_clients. Every cohort so far has had {} "
        "clients or more, and from now on a sum of {} updates may be unmasked",
        *smallest_cohort, fewest);
  }
  const StoredFewest stored{snapshot.job.id, fewest, Hash64(uint64_t{fewest}, snapshot.job.id)};
  return WriteFile(config.state_dir / kFewestInSumFile, AsText(BytesOf(stored)));
}

}  // namespace fedpress
