// Running a user's program.

#ifndef FEDPRESS_SERVER_SYSTEM_COMMAND_H_
#define FEDPRESS_SERVER_SYSTEM_COMMAND_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

class TomlReader;

struct Command {
  // Fails unless the program exists and may be run.
  Status Check() const;

  // Runs it with one more argument, without a shell and in the environment that this process began
  // with, and returns its standard output.
  // `keep_waiting` is called every few milliseconds; when that returns false or the time is up, the
  // program is killed with its process group. A failure quotes the end of its standard error.
  Result<std::string> Run(const Path& argument, const std::function<bool()>& keep_waiting) const;

  std::vector<std::string> words;
  Path folder;  // Where it runs.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

// Reads the keys `command` and `command_timeout`.
std::optional<Command> ReadCommand(TomlReader& table, const Path& folder);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_COMMAND_H_
