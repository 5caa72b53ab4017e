#ifndef FEDPRESS_SERVER_AUTH_FILE_SIGNATURE_H_
#define FEDPRESS_SERVER_AUTH_FILE_SIGNATURE_H_

#include <sys/stat.h>

#include <string>

#include <fmt/core.h>

#include "core/file.h"

namespace fedpress {

// Text that changes when the file is written, replaced or removed, or gets other permissions.
inline std::string SignatureOfFile(const Path& path) {
  struct stat facts{};
  ::stat(path.c_str(), &facts);
  return fmt::format("{} {} {}.{};", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                     facts.st_ctim.tv_nsec);
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_FILE_SIGNATURE_H_
