#include "cli/mapping_faults.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <utility>

namespace fedpress::cli {
namespace {

std::function<void(const std::string&)>& Reporter() {
  static auto* const reporter = new std::function<void(const std::string&)>();
  return *reporter;
}

// Each line is "start-end rights offset device inode path".
std::string FileMappedAt(uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> start >> dash >> end;
    if (const size_t path = line.find('/'); start <= address && address < end && path != line.npos)
      return line.substr(path);
  }
  return "a file";
}

// The signal comes from reading a model's values, and never from within the allocator or the
// logger. So those may be used here, unlike in most handlers.
void OnFault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  static std::atomic_flag is_reported;
  while (is_reported.test_and_set()) ::pause();  // The first thread to fault ends the process.
  Reporter()(FileMappedAt(reinterpret_cast<uintptr_t>(fault->si_addr)) +
             " was damaged while it was in use: it was cut short, or its disk has failed");
  ::_exit(1);
}

}  // namespace

void ExplainMappingFaults(std::function<void(const std::string&)> report) {
  Reporter() = std::move(report);
  struct sigaction action{};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, nullptr);
}

}  // namespace fedpress::cli
