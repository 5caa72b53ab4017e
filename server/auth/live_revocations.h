#ifndef FEDPRESS_SERVER_AUTH_LIVE_REVOCATIONS_H_
#define FEDPRESS_SERVER_AUTH_LIVE_REVOCATIONS_H_

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/auth/revocations.h"

namespace fedpress {

// Text that changes when the file is written, replaced or removed, or gets other permissions.
std::string SignatureOfFile(const Path& path);

// The revocations in force while their file changes under a running server. For one thread.
//
// A revocation counts as soon as it is read, even beside a mistake. Only a faultless file lifts
// one, and only once it has stopped changing, since editors empty a file before they write it.
// Those of a file that vanishes stay until it lists them again, or is empty.
class LiveRevocations {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct News {
    bool has_changed = false;  // Whether in_force() has changed.
    Status trouble;            // What is wrong with the file as it is now.
    std::vector<std::string> warnings;
  };

  explicit LiveRevocations(Path path) : path_(std::move(path)) {}

  // Reads the file if it has changed. Call it often.
  News Refresh(Time now);

  const Revocations& in_force() const { return in_force_; }

 private:
  void Take(RevocationReading reading, Time now, News& news);

  Path path_;
  std::string signature_;  // Of the file as it was last read.
  Status trouble_;
  Revocations in_force_;
  Revocations lost_;                    // In force when the file vanished.
  std::optional<Revocations> shorter_;  // What will be in force, if the file stays as it is.
  Time read_at_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_LIVE_REVOCATIONS_H_
