#include "server/storage/record_search.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "core/crypto.h"
#include "core/errors.h"
#include "server/storage/layout.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

// The record files of each round, in the order of writing as far as their names show it.
Result<std::map<uint32_t, std::vector<Path>>> ListRecords(const Path& folder) {
  std::map<uint32_t, std::vector<Path>> records;
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder));
  for (const Path& epoch : epochs) {
    ASSIGN_OR_RETURN(std::vector<Path> files, ListDirectory(epoch));
    std::ranges::stable_partition(
        files, [](const Path& file) { return file.stem().extension() != ".evaluated"; });
    for (const Path& file : files) {
      if (const auto round = RoundOfFile(file); round && file.extension() == ".json")
        records[*round].push_back(epoch.filename() / file.filename());
    }
  }
  return records;
}

// Nothing, if it does not parse or is not the commit that its name says.
Result<std::optional<StoredCommit>> ReadUnchecked(const Path& folder, const Path& record) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / record, kMaxRecordBytes));
  Result<Commit> commit = FromJson<Commit>(text);
  if (!commit.ok() || !record.filename().string().starts_with(
                          RoundFileName(commit->record.round, commit->version, "")))
    return std::nullopt;
  return StoredCommit{{record, Sha256(text)}, *std::move(commit)};
}

// A round may have been committed several times. The commit in the history of `descendant` is the
// one that followed the last rollback to that round or an earlier one.
size_t RollbacksBefore(uint32_t round, const Commit& descendant) {
  size_t count = 0;
  for (const Rollback& rollback : descendant.rollbacks) {
    if (rollback.to_round <= round) count = rollback.number;
  }
  return count;
}

}  // namespace

Result<std::optional<StoredCommit>> FindNewestCommit(const Path& folder,
                                                     const std::string& damaged) {
  ASSIGN_OR_RETURN(const auto records, ListRecords(folder));
  std::optional<StoredCommit> newest;
  for (const auto& [round, files] : records) {
    for (const Path& file : files) {
      if (file == damaged) continue;
      ASSIGN_OR_RETURN(std::optional<StoredCommit> found, ReadUnchecked(folder, file));
      if (found && (!newest || found->commit.rollbacks.size() >= newest->commit.rollbacks.size()))
        newest = std::move(found);
    }
  }
  return newest;
}

Result<std::optional<StoredCommit>> FindNewestAncestor(const Path& folder, const Commit& child) {
  ASSIGN_OR_RETURN(const auto records, ListRecords(folder));
  for (const auto& [round, files] : std::views::reverse(records)) {
    if (round >= child.record.round) continue;
    for (const Path& file : std::views::reverse(files)) {
      if (file == child.parent.value().path) continue;
      ASSIGN_OR_RETURN(std::optional<StoredCommit> found, ReadUnchecked(folder, file));
      if (!found) continue;
      // The parent may still be there as it was before its evaluation.
      const bool is_ancestor =
          round + 1 == child.record.round
              ? found->commit.version == child.record.base_version
              : found->commit.rollbacks.size() == RollbacksBefore(round, child);
      if (is_ancestor) return found;
    }
  }
  return std::nullopt;
}

Result<uint32_t> FindHighestLostRound(const Path& folder, const Commit& intact) {
  ASSIGN_OR_RETURN(const bool was_current, HasSpool(folder, intact.version));
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder));
  uint32_t highest = 0;
  for (const Path& epoch : was_current ? std::vector<Path>() : epochs) {
    ASSIGN_OR_RETURN(const std::vector<Path> files, ListDirectory(epoch));
    for (const Path& file : files) {
      const uint32_t round = RoundOfFile(file).value_or(0);
      if (round <= std::max(highest, intact.record.round)) continue;
      const auto record =
          ReadUnchecked(folder, epoch.filename() / file.filename().replace_extension("json"));
      if (!record.ok() && !IsLoss(record.status())) return record.status();
      if (!record.ok() || !*record) highest = round;
    }
  }
  return highest;
}

Result<bool> HasSpool(const Path& folder, uint64_t version) {
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder));
  return std::ranges::any_of(epochs,
                             [&](const Path& epoch) { return Exists(epoch / SpoolName(version)); });
}

}  // namespace fedpress
