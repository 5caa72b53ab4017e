#ifndef FEDPRESS_SERVER_CONFIG_SUBMISSIONS_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_SUBMISSIONS_CONFIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

class TomlReader;

// The [submissions] table: what the server's operator lets a submitted job have.
struct SubmissionsConfig {
  // Paths come back joined to `folder`.
  static SubmissionsConfig Read(TomlReader& table, const Path& folder);

  // Each fails with kPermissionDenied unless a [[submissions.allow]] entry has it.
  Status CheckCommand(const std::vector<std::string>& words) const;
  Status CheckPlugin(const Path& library) const;
  Status CheckModelFile(const Path& file) const;

  size_t max_jobs = 32;
  uint64_t max_model_bytes = uint64_t{16} << 30;
  std::vector<std::vector<std::string>> commands;
  std::vector<Path> plugins;
  std::vector<Path> model_folders;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_SUBMISSIONS_CONFIG_H_
