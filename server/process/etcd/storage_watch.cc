#include "server/process/etcd/storage_watch.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>

#include "core/errors.h"
#include "core/pause.h"

namespace fedpress {
namespace {

constexpr std::chrono::hours kSlownessRemembered(1);
constexpr Milliseconds kMostEarnedPatience = std::chrono::minutes(5);

// A lack of room or of descriptors is no fault of the storage. Nor is a missing folder, since the
// first leader makes it.
bool ShowsBrokenStorage(int error) {
  return error != 0 && error != ENOSPC && error != EDQUOT && error != ENOENT && error != EMFILE &&
         error != ENFILE;
}

}  // namespace

StorageWatch::StorageWatch(Path folder, Milliseconds period, Milliseconds patience)
    : folder_(std::move(folder)), least_patience_(patience) {
  thread_ = std::jthread([this, period](const std::stop_token& stop) {
    do {
      const int error = Probe();
      const MutexLock lock(mutex_);
      error_ = error;
      if (!ShowsBrokenStorage(error)) {
        failing_since_.reset();
      } else if (!failing_since_) {
        failing_since_ = std::chrono::steady_clock::now();
      }
    } while (Pause(period, stop));
  });
}

Status StorageWatch::Check() const {
  const MutexLock lock(mutex_);
  const Time now = std::chrono::steady_clock::now();
  if (failing_since_ && now - *failing_since_ > least_patience_) {
    return Unavailable("the storage of {} fails: {}", folder_.string(),
                       std::generic_category().message(error_));
  }
  if (waiting_since_ && now - *waiting_since_ > PatienceAt(now))
    return Unavailable("the storage of {} does not answer", folder_.string());
  return {};
}

// This makes the system calls itself, since File would not tell a full disk from a broken one. The
// file is named like a draft, so that the next start removes what a crash leaves.
int StorageWatch::Probe() {
  const std::string_view extension = DraftFile::kExtension;
  std::string name = folder_ / fmt::format(".XXXXXX{}", extension);
  int file = -1;
  int error = Timed([&] {
    return file = ::mkostemps(name.data(), static_cast<int>(extension.size()), O_CLOEXEC);
  });
  if (error != 0) return error;
  Timed([&] { return ::unlink(name.c_str()); });
  error = Timed([&] { return ::pwrite(file, "x", 1, 0); });
  if (error == 0) error = Timed([&] { return ::fsync(file); });
  Timed([&] { return ::close(file); });
  return error;
}

int StorageWatch::Timed(const std::function<ssize_t()>& call) {
  const Time began = std::chrono::steady_clock::now();
  MutexLock lock(mutex_);
  waiting_since_ = began;
  lock.Unlock();
  const int error = call() < 0 ? errno : 0;
  const Time ended = std::chrono::steady_clock::now();
  lock.Relock();
  waiting_since_.reset();
  const auto took = std::chrono::duration_cast<Milliseconds>(ended - began);
  if (ended > slowest_remembered_until_) slowest_answer_ = {};
  // An answer that is nearly as slow as the slowest keeps it in memory.
  if (!ShowsBrokenStorage(error) && 2 * took > slowest_answer_) {
    slowest_answer_ = std::max(slowest_answer_, took);
    slowest_remembered_until_ = ended + kSlownessRemembered;
  }
  return error;
}

Milliseconds StorageWatch::PatienceAt(Time now) const {
  if (now > slowest_remembered_until_) return least_patience_;
  return std::max(least_patience_, std::min(2 * slowest_answer_, kMostEarnedPatience));
}

}  // namespace fedpress
