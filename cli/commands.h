// The commands of the `fedpress` program, one file each. main.cc maps the command line to these.

#ifndef FEDPRESS_CLI_COMMANDS_H_
#define FEDPRESS_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fedpress/status.h"

namespace fedpress::cli {

struct InitArguments {
  std::string directory;
  std::vector<std::string> model;
  std::vector<std::string> hosts;
};
Status Run(const InitArguments& arguments);

struct EnrollArguments {
  std::string job_file;
  std::string name;
  std::string output;
  std::optional<std::string> server;
};
Status Run(const EnrollArguments& arguments);

struct ServeArguments {
  std::string job_file;
  bool exit_when_done = false;
};
Status Run(const ServeArguments& arguments);

struct StatusArguments {
  std::string job_file;
  bool json = false;
};
Status Run(const StatusArguments& arguments);

struct ExportArguments {
  std::string job_file;
  std::optional<uint32_t> round;
  bool trainable = false;
  std::string output;
};
Status Run(const ExportArguments& arguments);

struct CodecsArguments {
  std::optional<std::string> model;
  std::vector<std::string> specs;
  std::vector<std::string> plugins;
  uint64_t min_elements = 1024;
  bool layers = false;
  bool json = false;
};
Status Run(const CodecsArguments& arguments);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_COMMANDS_H_
