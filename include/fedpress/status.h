// How fedpress reports failure. Bad input and a failing environment come back as a Status; only a
// mistake in the calling code, such as taking the value of a failed Result, throws.

#ifndef FEDPRESS_STATUS_H_
#define FEDPRESS_STATUS_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace fedpress {

// The numbers are permanent.
enum class StatusCode : uint8_t {
  kOk = 0,
  kInvalidArgument = 1,     // The input is wrong; the same input will fail again.
  kNotFound = 2,            // A file, round or key does not exist.
  kFailedPrecondition = 3,  // The call does not fit the state of the job or task.
  kPermissionDenied = 4,    // The caller may not use this name, token or call.
  kDataLoss = 5,            // Stored or received bytes are damaged.
  kIoError = 6,             // The operating system refused a file operation.
  kUnavailable = 7,         // The server cannot be reached now.
  kCancelled = 8,           // The caller asked to stop.
  kInternal = 9,            // A fault in fedpress or in a plug-in.
  kDeadlineExceeded = 10,   // The call's timeout has passed.
  kUnauthenticated = 11,    // One end does not accept the other's certificate.
};

// Success, or a code with a message that names what was expected and what came.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == StatusCode::kOk; }
  StatusCode code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

// A value, or the Status that says why there is none.
template <typename T>
class [[nodiscard]] Result {
 public:
  // Both are implicit, so that a function can return either a value or a failure.
  template <typename U = T>
    requires(std::convertible_to<U, T> && !std::same_as<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status failure) : status_(std::move(failure)) {
    if (status_.ok()) throw std::logic_error("a Result needs a value or a failure");
  }

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  // These throw std::logic_error, with the failure's message, unless ok().
  T& value() & { return ValueOf(*this); }
  const T& value() const& { return ValueOf(*this); }
  T value() && { return std::move(ValueOf(*this)); }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T operator*() && { return std::move(value()); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

 private:
  template <typename Self>
  static auto& ValueOf(Self& self) {
    if (!self.value_) throw std::logic_error(self.status_.message());
    return *self.value_;
  }

  Status status_;
  std::optional<T> value_;
};

}  // namespace fedpress

#endif  // FEDPRESS_STATUS_H_
