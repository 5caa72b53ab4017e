// A folder that behaves like a disk of its own. This program replaces the C library's fsync,
// pwrite, rename and stat, so the real storage code runs unchanged, and meets failures and crashes
// between any two of those calls.

#ifndef FEDPRESS_TESTS_SIMULATION_DISK_H_
#define FEDPRESS_TESTS_SIMULATION_DISK_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "tests/simulation/dice.h"

namespace fedpress {

// While this exists, the system's randomness comes from `dice`.
class SeededEntropy {
 public:
  explicit SeededEntropy(Dice& dice);
  SeededEntropy(const SeededEntropy&) = delete;
  ~SeededEntropy();
};

// While one of these exists, calls reach the real disk and are not counted.
class WithoutFaults {
 public:
  WithoutFaults();
  WithoutFaults(const WithoutFaults&) = delete;
  ~WithoutFaults();
};

class Disk {
 public:
  enum class Call : uint8_t { kSync, kWrite, kRename, kStat };

  enum class Crash : uint8_t {
    kKill,              // All stays, and what was not synced may still be lost later.
    kPowerCut,          // Only what was synced stays.
    kPowerCutOfJournal  // Every name stays, but only the contents that were synced.
  };

  // Makes the folder. `on_crash` is called at the moment of a crash.
  Disk(Path folder, std::function<void()> on_crash);
  Disk(const Disk&) = delete;
  ~Disk();

  const Path& folder() const { return folder_; }

  // Lets `skipped` calls of this kind pass, and makes the next `count` fail.
  void FailSoon(Call call, int skipped, int count) { failure_ = {call, skipped, count}; }
  // Crashes just before a call that changes the disk, after `skipped` of them.
  void CrashSoon(Crash crash, int skipped) { crash_ = {crash, skipped}; }
  void Heal();

  // The process runs on until it can be stopped, and Reboot undoes all that it does meanwhile.
  void CrashNow(Crash crash);
  bool has_crashed() const { return remains_.has_value(); }
  void Reboot();

  int failures() const { return failures_; }
  int changes() const { return changes_; }  // Grows with each call that may change the folder.

  // For the C library's replacements. Returns whether the call is to succeed.
  static bool Allows(Call call, const Path& path);

 private:
  // What is sure to be on the disk of one file or folder.
  struct Inode {
    bool is_folder = false;
    std::string contents;
    std::map<std::string, std::shared_ptr<Inode>> entries;
  };

  // What a reboot will find.
  struct Remains {
    std::shared_ptr<Inode> inode;
    std::string contents;
    std::vector<Remains> entries;
    std::string name;  // In its folder.
  };

  struct PlannedFailure {
    Call call = Call::kSync;
    int skipped = 0;
    int count = 0;
  };

  bool Take(Call call, const Path& path);
  std::shared_ptr<Inode>& InodeAt(const Path& path);
  void Sync(const Path& path);
  Remains Visible(const Path& path, bool has_unsynced_contents);
  static Remains Synced(const std::shared_ptr<Inode>& inode);
  void Restore(const Remains& remains, const Path& path, bool is_synced);
  void Forget();

  const Path folder_;
  const std::function<void()> on_crash_;
  std::map<ino_t, std::shared_ptr<Inode>> inodes_;
  std::vector<int> pins_;  // A descriptor for each of those, so that its number is not used again.
  PlannedFailure failure_;
  std::optional<std::pair<Crash, int>> crash_;
  std::optional<Remains> remains_;
  bool has_lost_power_ = false;
  int failures_ = 0;
  int changes_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_DISK_H_
