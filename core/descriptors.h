#ifndef FEDPRESS_CORE_DESCRIPTORS_H_
#define FEDPRESS_CORE_DESCRIPTORS_H_

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <vector>

#include "core/errors.h"

namespace fedpress {

// gRPC aborts the process if it cannot open four descriptors when it is first used. A connection
// takes a fifth.
inline constexpr size_t kDescriptorsForGrpc = 5;

// Fails unless the process can open `count` more files now.
inline Status CheckSpareDescriptors(size_t count) {
  std::vector<int> opened;
  opened.reserve(count);
  int error = 0;
  while (opened.size() < count && error == 0) {
    if (const int descriptor = ::eventfd(0, EFD_CLOEXEC); descriptor >= 0) {
      opened.push_back(descriptor);
    } else {
      error = errno;
    }
  }
  for (const int descriptor : opened) ::close(descriptor);
  if (error == 0) return {};
  return IoError("{} free file descriptors are needed, and there are {}: {}", count, opened.size(),
                 std::generic_category().message(error));
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_DESCRIPTORS_H_
