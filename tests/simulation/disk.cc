#include "tests/simulation/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <set>
#include <span>

#include <fmt/core.h>
#include <openssl/rand.h>

namespace fedpress {
namespace {

std::set<Disk*> disks;
int faults_suspended = 0;
Dice* entropy = nullptr;

Path PathOfDescriptor(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor), ignored);
}

bool DiskAllows(Disk::Call call, int descriptor) {
  if (faults_suspended > 0) return true;
  Path path;
  {
    const WithoutFaults quietly;
    path = PathOfDescriptor(descriptor);
  }
  return Disk::Allows(call, path);
}

int FailWith(int error) {
  errno = error;
  return -1;
}

void FillFromDice(void* target, size_t size) {
  if (entropy == nullptr) {
    ::syscall(SYS_getrandom, target, size, 0);
    return;
  }
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(target), size))
    byte = static_cast<uint8_t>(entropy->Next());
}

}  // namespace

SeededEntropy::SeededEntropy(Dice& dice) { entropy = &dice; }
SeededEntropy::~SeededEntropy() { entropy = nullptr; }

WithoutFaults::WithoutFaults() { ++faults_suspended; }
WithoutFaults::~WithoutFaults() { --faults_suspended; }

Disk::Disk(Path folder, std::function<void()> on_crash)
    : folder_(std::move(folder)), on_crash_(std::move(on_crash)) {
  create_directories(folder_);
  disks.insert(this);
}

Disk::~Disk() {
  disks.erase(this);
  Forget();
  Discard(folder_);
}

bool Disk::Allows(Call call, const Path& path) {
  if (faults_suspended > 0) return true;
  const WithoutFaults quietly;
  const auto disk = std::ranges::find_if(
      disks, [&](const Disk* other) { return path.native().starts_with(other->folder_.native()); });
  return disk == disks.end() || (*disk)->Take(call, path);
}

bool Disk::Take(Call call, const Path& path) {
  if (call != Call::kStat) {
    ++changes_;
    if (crash_ && crash_->second-- == 0) CrashNow(crash_->first);
  }
  if (has_crashed()) return true;
  if (call == failure_.call && failure_.count > 0 && failure_.skipped-- <= 0) {
    --failure_.count;
    ++failures_;
    return false;
  }
  if (call == Call::kSync && exists(path)) Sync(path);
  return true;
}

void Disk::Heal() {
  failure_ = {};
  crash_.reset();
}

std::shared_ptr<Disk::Inode>& Disk::InodeAt(const Path& path) {
  struct stat facts{};
  ::stat(path.c_str(), &facts);
  std::shared_ptr<Inode>& inode = inodes_[facts.st_ino];
  if (inode == nullptr) {
    inode = std::make_shared<Inode>(Inode{S_ISDIR(facts.st_mode)});
    pins_.push_back(::open(path.c_str(), O_PATH | O_CLOEXEC));
  }
  return inode;
}

void Disk::Sync(const Path& path) {
  Inode& inode = *InodeAt(path);
  if (!inode.is_folder) {
    inode.contents = *ReadFile(path, SIZE_MAX);
    return;
  }
  inode.entries.clear();
  for (const auto& entry : std::filesystem::directory_iterator(path))
    inode.entries[entry.path().filename()] = InodeAt(entry);
}

Disk::Remains Disk::Visible(const Path& path, bool has_unsynced_contents) {
  Remains remains{InodeAt(path)};
  if (!remains.inode->is_folder) {
    remains.contents = has_unsynced_contents ? *ReadFile(path, SIZE_MAX) : remains.inode->contents;
    return remains;
  }
  for (const auto& entry : std::filesystem::directory_iterator(path))
    remains.entries.emplace_back(Visible(entry, has_unsynced_contents)).name =
        entry.path().filename();
  return remains;
}

Disk::Remains Disk::Synced(const std::shared_ptr<Inode>& inode) {
  Remains remains{inode, inode->contents};
  for (const auto& [name, entry] : inode->entries)
    remains.entries.emplace_back(Synced(entry)).name = name;
  return remains;
}

void Disk::CrashNow(Crash crash) {
  if (has_crashed()) return;
  const WithoutFaults quietly;
  remains_ = crash == Crash::kPowerCut ? Synced(InodeAt(folder_))
                                       : Visible(folder_, crash == Crash::kKill);
  has_lost_power_ = crash != Crash::kKill;
  crash_.reset();
  on_crash_();
}

void Disk::Reboot() {
  if (!has_crashed()) return;
  const WithoutFaults quietly;
  Forget();
  Discard(folder_);
  Restore(*std::exchange(remains_, std::nullopt), folder_, has_lost_power_);
  ++changes_;
}

void Disk::Restore(const Remains& remains, const Path& path, bool is_synced) {
  if (remains.inode->is_folder) {
    create_directory(path);
  } else {
    std::ofstream(path, std::ios::binary) << remains.contents;
  }
  for (const Remains& entry : remains.entries) Restore(entry, path / entry.name, is_synced);
  if (is_synced) return Sync(path);
  InodeAt(path) = remains.inode;
}

void Disk::Forget() {
  inodes_.clear();
  for (const int pin : std::exchange(pins_, {})) ::close(pin);
}

}  // namespace fedpress

// NOLINTBEGIN(readability-*, bugprone-exception-escape): the C library has chosen these signatures.
extern "C" {

using fedpress::Disk;

// Nothing has to reach the real disk.
int fsync(int descriptor) {
  return fedpress::DiskAllows(Disk::Call::kSync, descriptor) ? 0 : fedpress::FailWith(EIO);
}

int sync_file_range(int /*descriptor*/, off64_t /*offset*/, off64_t /*size*/, unsigned /*flags*/) {
  return 0;
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  if (!fedpress::DiskAllows(Disk::Call::kWrite, descriptor)) return fedpress::FailWith(ENOSPC);
  return ::syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

int rename(const char* from, const char* to) noexcept {
  return Disk::Allows(Disk::Call::kRename, to) ? ::renameat(AT_FDCWD, from, AT_FDCWD, to)
                                               : fedpress::FailWith(EIO);
}

int stat(const char* path, struct stat* facts) noexcept {
  const bool may_pass = fedpress::entropy == nullptr || Disk::Allows(Disk::Call::kStat, path);
  return may_pass ? ::fstatat(AT_FDCWD, path, facts, 0) : fedpress::FailWith(EIO);
}

int getentropy(void* target, size_t size) {
  fedpress::FillFromDice(target, size);
  return 0;
}

int RAND_priv_bytes(unsigned char* target, int size) {
  fedpress::FillFromDice(target, static_cast<size_t>(size));
  return 1;
}
}
// NOLINTEND(readability-*, bugprone-exception-escape)
