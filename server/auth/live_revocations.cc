#include "server/auth/live_revocations.h"

#include <sys/stat.h>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

std::string SignatureOfFile(const Path& path) {
  struct stat facts{};
  ::stat(path.c_str(), &facts);
  return fmt::format("{} {} {}.{};", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                     facts.st_ctim.tv_nsec);
}

LiveRevocations::News LiveRevocations::Refresh(Time now) {
  constexpr auto kSettlingTime = std::chrono::seconds(1);
  News news;
  // The system may fail to read a file, and then succeed, without any change to it.
  if (const std::string signature = SignatureOfFile(path_);
      std::exchange(signature_, signature) != signature ||
      trouble_.code() == StatusCode::kIoError) {
    Take(Revocations::Read(path_), now, news);
  } else if (shorter_ && now - read_at_ >= kSettlingTime) {
    in_force_ = *std::exchange(shorter_, std::nullopt);
    if (in_force_.size() == 0) lost_ = {};
    news.has_changed = true;
  }
  news.trouble = trouble_;
  return news;
}

void LiveRevocations::Take(RevocationReading reading, Time now, News& news) {
  read_at_ = now;
  shorter_.reset();
  if (reading.is_absent && in_force_.size() > 0) {
    lost_ = in_force_;
    trouble_ = NotFound("{} has vanished; restore it, or make it an empty file to lift {}",
                        path_.string(), Counted(lost_.size(), "revocation"));
    return;
  }
  trouble_ = reading.status;
  news.warnings = std::move(reading.warnings);
  Revocations all = in_force_;
  all.Merge(reading.list);
  news.has_changed = all != in_force_;
  in_force_ = std::move(all);
  if (!trouble_.ok()) return;

  Revocations& wanted = reading.list;
  lost_ = lost_.Without(wanted);
  if (wanted.size() > 0 && lost_.size() > 0) {
    wanted.Merge(lost_);
    news.warnings.push_back(fmt::format(
        "{} lacks {} that it had before it vanished. Add what is missing: a restart would lift it",
        path_.string(), Counted(lost_.size(), "revocation")));
  }
  if (wanted != in_force_) shorter_ = std::move(wanted);
}

}  // namespace fedpress
