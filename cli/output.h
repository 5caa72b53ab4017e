// What commands print.

#ifndef FEDPRESS_CLI_OUTPUT_H_
#define FEDPRESS_CLI_OUTPUT_H_

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

#include "core/errors.h"

namespace fedpress::cli {

// Fails if any of standard output could not be written, now or before.
inline Status FlushOutput() {
  if (std::fflush(stdout) != 0)
    return IoError("cannot write to standard output: {}", std::generic_category().message(errno));
  return std::ferror(stdout) != 0 ? IoError("cannot write to standard output") : Status();
}

// To standard error. A command goes on even if that cannot be written.
inline void Warn(const std::string& message) {
  std::fprintf(stderr, "fedpress: warning: %s\n", message.c_str());
}

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_OUTPUT_H_
