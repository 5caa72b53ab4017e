#ifndef FEDPRESS_CLI_NAMES_FILE_H_
#define FEDPRESS_CLI_NAMES_FILE_H_

#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress::cli {

// A fleet's list, with one name on each line. A line that starts with # is a comment. A name in
// double quotes is taken as it is; others are refused if they look like several columns.
struct NamesFile {
  static Result<NamesFile> Read(const Path& path);

  std::vector<std::string> names;
  std::vector<std::string> warnings;
};

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_NAMES_FILE_H_
