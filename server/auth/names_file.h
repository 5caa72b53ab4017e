#ifndef FEDPRESS_SERVER_AUTH_NAMES_FILE_H_
#define FEDPRESS_SERVER_AUTH_NAMES_FILE_H_

#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

// A fleet's list, with one name on each line. A line that starts with # is a comment. A name in
// double quotes is taken as it is; others are refused if they look like several columns.
struct NamesFile {
  static Result<NamesFile> Read(const Path& path);

  std::vector<std::string> names;
  std::vector<std::string> warnings;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_NAMES_FILE_H_
