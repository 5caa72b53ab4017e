// What the files of the C API share: its options, and how a function fails.

#ifndef FEDPRESS_CLIENT_BINDINGS_C_GUARD_H_
#define FEDPRESS_CLIENT_BINDINGS_C_GUARD_H_

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>

#include "fedpress/c_api.h"
#include "fedpress/client.h"

struct fedpress_options : fedpress::ClientOptions {};  // NOLINT(readability-identifier-naming)

namespace fedpress::internal {

// Fixed, so that reporting a lack of memory needs none.
inline thread_local std::array<char, 2048> last_error{};

inline fedpress_code Fail(fedpress_code code, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return code;
}

// Runs `work` unless one of the `required` pointers is null, and lets no exception out.
template <typename Work>
fedpress_code Guarded(std::initializer_list<const void*> required, Work work) {
  if (std::ranges::count(required, nullptr) > 0)
    return Fail(FEDPRESS_INVALID_ARGUMENT, "a required argument is NULL");
  try {
    const Status status = work();
    return status.ok() ? FEDPRESS_OK
                       : Fail(static_cast<fedpress_code>(status.code()), status.message().c_str());
  } catch (const std::exception& error) {
    return Fail(FEDPRESS_INTERNAL, error.what());
  }
}

// The same for work that can fail only by throwing.
template <typename Work>
fedpress_code Do(std::initializer_list<const void*> required, Work work) {
  return Guarded(required, [&] {
    work();
    return Status();
  });
}

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_BINDINGS_C_GUARD_H_
