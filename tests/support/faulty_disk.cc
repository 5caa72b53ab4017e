// A file layer to preload into the real server. faulty_disk.py drives it through the folder in
// $FAULTY_DISK, where it also keeps a copy of exactly what has been synced:
//
//   full, sync-fails   while these exist, writes or syncs fail
//   sync-of, stat-of   while these exist, that call fails for paths that end with their contents
//   hangs              while this exists, writes and syncs wait
//   data-ID            a file's contents at its last sync
//   list-ID            a folder's entries at its last sync, each as its id and name
//   pin-ID             a link, so that the number is not used again
//
// With $FAULTY_DISK_KILL_AT, the process is killed just before that many operations are done.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

namespace {

namespace fs = std::filesystem;

fs::path Shadow(const std::string& name) { return fs::path(std::getenv("FAULTY_DISK")) / name; }

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

void CountOperation() {
  static std::atomic<int> count = 0;
  const char* kill_at = std::getenv("FAULTY_DISK_KILL_AT");
  if (kill_at != nullptr && ++count == std::strtol(kill_at, nullptr, 10)) ::raise(SIGKILL);
}

bool Fails(const char* control_file) {
  CountOperation();
  while (::access(Shadow("hangs").c_str(), F_OK) == 0) ::usleep(5000);
  return ::access(Shadow(control_file).c_str(), F_OK) == 0;
}

bool FailsFor(const char* control_file, const std::string& path) {
  std::string ending;
  return std::getline(std::ifstream(Shadow(control_file)), ending) && path.ends_with(ending);
}

// The name by which the shadow knows a file or folder; empty if it has gone.
std::string Pin(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_PATH);
  struct stat facts{};
  if (::fstat(descriptor, &facts) != 0) return "";
  const std::string held = "/proc/self/fd/" + std::to_string(descriptor);
  std::string id = std::to_string(facts.st_ino);
  if (S_ISDIR(facts.st_mode)) {
    id = "folder-" + fs::read_symlink(held).parent_path().filename().string() + "-" +
         fs::read_symlink(held).filename().string();
  } else if (::linkat(AT_FDCWD, held.c_str(), AT_FDCWD, Shadow("pin-" + id).c_str(),
                      AT_SYMLINK_FOLLOW) != 0 &&
             errno != EEXIST) {
    id.clear();
  }
  ::close(descriptor);
  return id;
}

void Remember(const fs::path& path) {
  const std::string id = Pin(path);
  if (id.empty()) return;
  const bool is_folder = fs::is_directory(path);
  {
    std::ofstream copy(Shadow("draft"), std::ios::binary);
    if (is_folder) {
      for (const fs::path entry : fs::directory_iterator(path)) {
        if (const std::string member = Pin(entry); !member.empty())
          copy << member << '\t' << entry.filename().string() << '\n';
      }
    } else {
      copy << std::ifstream(path, std::ios::binary).rdbuf();
    }
  }
  Real<int(const char*, const char*)>("rename")(
      Shadow("draft").c_str(), Shadow((is_folder ? "list-" : "data-") + id).c_str());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

int fsync(int descriptor) {
  const std::string held = "/proc/self/fd/" + std::to_string(descriptor);
  if (Fails("sync-fails") || FailsFor("sync-of", fs::read_symlink(held))) return errno = EIO, -1;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Remember(held);
  return 0;
}

int stat(const char* path, struct stat* facts) noexcept {
  if (FailsFor("stat-of", path)) return errno = EIO, -1;
  return ::fstatat(AT_FDCWD, path, facts, 0);
}

// As on a real disk, a write within space that is already taken succeeds.
ssize_t pwrite(int descriptor, const void* data, size_t size, off_t offset) {
  struct stat facts{};
  ::fstat(descriptor, &facts);
  if (Fails("full") && offset + static_cast<off_t>(size) > facts.st_size) return errno = ENOSPC, -1;
  return Real<decltype(pwrite)>("pwrite")(descriptor, data, size, offset);
}

int posix_fallocate(int descriptor, off_t offset, off_t size) {
  return Fails("full")
             ? ENOSPC
             : Real<decltype(posix_fallocate)>("posix_fallocate")(descriptor, offset, size);
}

int rename(const char* from, const char* to) noexcept {
  CountOperation();
  return Real<int(const char*, const char*)>("rename")(from, to);
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
