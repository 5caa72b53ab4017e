// Making and passing on failures.

#ifndef FEDPRESS_CORE_ERRORS_H_
#define FEDPRESS_CORE_ERRORS_H_

#include <utility>

#include <fmt/core.h>

#include "fedpress/status.h"

namespace fedpress {

// Called like fmt::format, and gives a Status with the code.
template <StatusCode kCode>
struct ErrorFactory {
  template <typename... Args>
  Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {kCode, fmt::format(format, std::forward<Args>(args)...)};
  }
};

// NOLINTBEGIN(readability-identifier-naming): these are used as functions.
inline constexpr ErrorFactory<StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorFactory<StatusCode::kNotFound> NotFound;
inline constexpr ErrorFactory<StatusCode::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorFactory<StatusCode::kPermissionDenied> PermissionDenied;
inline constexpr ErrorFactory<StatusCode::kDataLoss> DataLoss;
inline constexpr ErrorFactory<StatusCode::kIoError> IoError;
inline constexpr ErrorFactory<StatusCode::kUnavailable> Unavailable;
inline constexpr ErrorFactory<StatusCode::kCancelled> Cancelled;
inline constexpr ErrorFactory<StatusCode::kInternal> Internal;
inline constexpr ErrorFactory<StatusCode::kUnauthenticated> Unauthenticated;
// NOLINTEND(readability-identifier-naming)

// Puts "<context>: " before a failure's message, and leaves success alone.
template <typename... Args>
Status Within(Status status, fmt::format_string<Args...> context, Args&&... args) {
  if (status.ok()) return status;
  return {status.code(),
          fmt::format(context, std::forward<Args>(args)...) + ": " + status.message()};
}

template <typename T, typename... Args>
Result<T> Within(Result<T> result, fmt::format_string<Args...> context, Args&&... args) {
  if (result.ok()) return result;
  return Within(result.status(), context, std::forward<Args>(args)...);
}

}  // namespace fedpress

#define RETURN_IF_ERROR(expression)                                               \
  do {                                                                            \
    if (::fedpress::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

// ASSIGN_OR_RETURN(auto file, File::Open(path));
#define ASSIGN_OR_RETURN(target, ...) \
  FEDPRESS_ASSIGN_OR_RETURN(FEDPRESS_JOIN(result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define FEDPRESS_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return result.status();            \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
#define FEDPRESS_JOIN(a, b) FEDPRESS_JOIN_EXPANDED(a, b)
#define FEDPRESS_JOIN_EXPANDED(a, b) a##b

#endif  // FEDPRESS_CORE_ERRORS_H_
