#ifndef FEDPRESS_CLI_NEW_FILES_H_
#define FEDPRESS_CLI_NEW_FILES_H_

#include <cstdio>
#include <ranges>
#include <string_view>
#include <system_error>
#include <vector>

#include "cli/output.h"
#include "core/file.h"

namespace fedpress::cli {

// The files and folders that a command makes. They are removed again unless it gets to its end, so
// that a command which replaces nothing can be repeated after a failure.
class NewFiles {
 public:
  NewFiles() = default;
  NewFiles(const NewFiles&) = delete;
  NewFiles& operator=(const NewFiles&) = delete;

  // A folder into which someone else has written stays.
  ~NewFiles() {
    for (const Path& path : std::views::reverse(made_)) std::remove(path.c_str());
  }

  Status MakeFolder(const Path& folder) {
    if (folder.empty() || !IsFree(folder)) return MakeDirectories(folder);
    RETURN_IF_ERROR(MakeFolder(folder.parent_path()));
    if (IsFree(folder)) made_.push_back(folder);
    return MakeDirectories(folder);
  }

  Status Write(const Path& file, std::string_view contents, Access access = Access::kShared) {
    if (IsFree(file))
      made_.push_back(file);  // First, since it may have its name when a sync fails.
    return WriteFile(file, contents, access);
  }

  // The command's last step. Its report must have been written too, since it fails otherwise.
  Status Keep() {
    RETURN_IF_ERROR(FlushOutput());
    made_.clear();
    return {};
  }

 private:
  static bool IsFree(const Path& path) {
    std::error_code ignored;
    return symlink_status(path, ignored).type() == std::filesystem::file_type::not_found;
  }

  std::vector<Path> made_;
};

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_NEW_FILES_H_
