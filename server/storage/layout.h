// The names within a state folder. docs/reference/formats.md describes it.

#ifndef FEDPRESS_SERVER_STORAGE_LAYOUT_H_
#define FEDPRESS_SERVER_STORAGE_LAYOUT_H_

#include <charconv>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include "core/file.h"
#include "server/storage/records.h"

namespace fedpress {

inline constexpr std::string_view kEpochPrefix = "epoch-";
inline constexpr std::string_view kSpoolPrefix = "spool-";
inline constexpr std::string_view kRoundPrefix = "round-";
inline constexpr std::string_view kPatchExtension = "patch";
inline constexpr std::string_view kReferenceExtension = "reference";
inline constexpr std::string_view kStateExtension = "strategy";
inline constexpr std::string_view kNoiseStateExtension = "noise";
inline constexpr const char* kMirrorFolder = "mirror";  // A relay's copies of the root's files.

// In a spool.
inline constexpr const char* kNoiseSeedFile = "noise.seed";
inline constexpr const char* kAttemptFile = "unmasking.attempt";

// The version is part of the name, so that a second attempt at a commit replaces no file.
inline std::string RoundFileName(uint32_t round, uint64_t version, std::string_view extension) {
  return fmt::format("{}{:06}-{}.{}", kRoundPrefix, round, IdText(version), extension);
}

// The round that a file of such a name belongs to; nothing for any other file.
inline std::optional<uint32_t> RoundOfFile(const std::filesystem::path& file) {
  const std::string name = file.filename().string();
  uint32_t round = 0;
  if (!name.starts_with(kRoundPrefix)) return std::nullopt;
  const auto [end, error] =
      std::from_chars(name.data() + kRoundPrefix.size(), name.data() + name.size(), round);
  return error == std::errc() && *end == '-' ? std::optional(round) : std::nullopt;
}

inline std::string SpoolName(uint64_t version) {
  return std::string(kSpoolPrefix) + IdText(version);
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_LAYOUT_H_
