#include "server/system/command.h"

#include <dirent.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <system_error>
#include <thread>

#include "core/errors.h"
#include "core/platform/old_glibc.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr off_t kMaxOutputBytes = 64 << 20;
constexpr off_t kErrorBytesShown = 280;

std::vector<std::string> CopyEnvironment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

// From before main, and so without what the server sets for its own libraries. A command may have
// other versions of them.
const std::vector<std::string> kOriginalEnvironment = CopyEnvironment();

// In the form that exec takes.
std::vector<char*> PointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Collects what a program writes, without a thread to read it.
class Capture {
 public:
  Capture() = default;
  Capture(const Capture&) = delete;
  ~Capture() { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }
  off_t size() const { return ::lseek(descriptor_, 0, SEEK_CUR); }

  std::string Last(off_t bytes) const {
    std::string text(static_cast<size_t>(std::clamp<off_t>(size(), 0, bytes)), ' ');
    return ::pread(descriptor_, text.data(), text.size(), size() - std::ssize(text)) < 0 ? ""
                                                                                         : text;
  }

 private:
  int descriptor_ = ::memfd_create("output", MFD_CLOEXEC);
};

// Starts the program as Spawn describes. Returns an errno value, or 0 and sets `child`.
#if __GLIBC_PREREQ(2, 34)
int StartChild(pid_t& child, char* const* words, char* const* environment, const Path& folder,
               const Capture& output, const Capture& errors) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  if (!folder.empty()) posix_spawn_file_actions_addchdir_np(&files, folder.c_str());

  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&settings, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&settings, &signals);
  posix_spawnattr_setflags(&settings,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int error = ::posix_spawnp(&child, words[0], &files, &settings, words, environment);
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  return error;
}
#else
// An older posix_spawn can neither change the folder nor close all other descriptors.

// Runs between vfork and exec, and so must not allocate.
bool CloseOtherDescriptors() {
  const int list = ::open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (list < 0) return false;
  alignas(dirent64) char entries[4096];
  long size = 0;
  while ((size = ::syscall(SYS_getdents64, list, entries, sizeof(entries))) > 0) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
      const int descriptor = std::atoi(entry->d_name);
      if (descriptor > STDERR_FILENO && descriptor != list) ::close(descriptor);
      at += entry->d_reclen;
    }
  }
  return size == 0;
}

// Returns only if it fails, with errno set.
void BecomeProgram(char* const* words, char* const* environment, const Path& folder,
                   const Capture& output, const Capture& errors) {
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  if (::setpgid(0, 0) == 0 && ::dup2(output.descriptor(), STDOUT_FILENO) >= 0 &&
      ::dup2(errors.descriptor(), STDERR_FILENO) >= 0 &&
      ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0 && CloseOtherDescriptors() &&
      (folder.empty() || ::chdir(folder.c_str()) == 0) &&
      ::sigprocmask(SIG_SETMASK, &none, nullptr) == 0) {
    ::execvpe(words[0], words, environment);
  }
}

int StartChild(pid_t& child, char* const* words, char* const* environment, const Path& folder,
               const Capture& output, const Capture& errors) {
  // The child shares this memory until exec, so none of the server's handlers may run in it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  volatile int error = 0;
  const pid_t started = ::vfork();
  if (started == 0) {
    BecomeProgram(words, environment, folder, output, errors);
    error = errno;
    ::_exit(127);
  }
  if (started < 0) error = errno;
  if (started > 0 && error != 0) ::waitpid(started, nullptr, 0);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  child = started;
  return error;
}
#endif

// In a process group of its own, and with none of the server's descriptors or signal settings.
Result<pid_t> Spawn(std::vector<std::string> words, const Path& folder, const Capture& output,
                    const Capture& errors) {
  std::vector<std::string> environment = kOriginalEnvironment;
  pid_t child = 0;
  const int error = StartChild(child, PointersTo(words).data(), PointersTo(environment).data(),
                               folder, output, errors);
  if (error == 0) return child;
  return Unavailable("cannot run {}: {}", Quoted(words[0]), std::generic_category().message(error));
}

// Leaves the child to be reaped, so that its id cannot go to another process meanwhile.
bool HasEnded(pid_t child) {
  siginfo_t facts{};
  return ::waitid(P_PID, static_cast<id_t>(child), &facts, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         facts.si_pid != 0;
}

}  // namespace

Status Command::Check() const {
  const std::string& program = words.at(0);
  const auto runs = [](const Path& path) {
    return ::access(path.c_str(), X_OK) == 0 && !Exists(path / "");
  };
  if (program.find('/') != std::string::npos) {
    if (runs(folder / program)) return {};
  } else {
    const char* search_path = std::getenv("PATH");
    std::istringstream places(search_path != nullptr ? search_path : "/bin:/usr/bin");
    for (std::string place; std::getline(places, place, ':');) {
      if (runs(folder / place / program)) return {};
    }
  }
  return NotFound(
      R"(there is no program {} that may be run; expected a list, as in ["python3", "script.py"], and no shell)",
      Quoted(program));
}

Result<std::string> Command::Run(const Path& argument,
                                 const std::function<bool()>& keep_waiting) const {
  std::vector<std::string> all_words = words;
  all_words.push_back(absolute(argument));
  const Capture output;
  const Capture errors;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  ASSIGN_OR_RETURN(const pid_t child, Spawn(std::move(all_words), folder, output, errors));

  std::string trouble;
  while (trouble.empty() && !HasEnded(child)) {
    if (std::chrono::steady_clock::now() > deadline) trouble = "did not end within its timeout";
    if (output.size() + errors.size() > kMaxOutputBytes)
      trouble = "printed more than " + HumanBytes(kMaxOutputBytes);
    if (!keep_waiting()) trouble = "was stopped with the server";
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  ::kill(-child, SIGKILL);
  ::kill(child, SIGKILL);  // It may have left its group, and must not be waited for in vain.
  int outcome = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &outcome, 0));
  if (trouble.empty() && outcome == 0) return output.Last(kMaxOutputBytes);
  if (trouble.empty()) {
    trouble = WIFEXITED(outcome) ? fmt::format("exited with {}", WEXITSTATUS(outcome))
                                 : fmt::format("was killed by signal {}", WTERMSIG(outcome));
  }
  const std::string last_words(Trimmed(errors.Last(kErrorBytesShown)));
  return Unavailable("{} {}{}", Quoted(words[0]), trouble,
                     last_words.empty() ? "" : ", after " + Quoted(last_words));
}

std::optional<Command> ReadCommand(TomlReader& table, const Path& folder) {
  const std::optional<std::vector<std::string>> words = table.TextList("command");
  const std::optional<std::chrono::milliseconds> timeout = table.Duration("command_timeout");
  if (timeout && !words) table.Fail("command_timeout", "it needs a command");
  if (!words) return std::nullopt;
  for (const std::string& word : *words) {
    if (word.starts_with("~/") || word == "|" || word == ">" || word == "&&")
      table.Warn("command", "no shell runs it, so the program gets " + Quoted(word) + " as it is");
  }
  Command command{*words, folder};
  command.timeout = timeout.value_or(command.timeout);
  return command;
}

}  // namespace fedpress
