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
  std::vector<std::string> names;
  std::optional<std::string> names_file;
  std::string output;
  std::optional<std::string> server;
  std::optional<std::string> server_name;
  std::optional<std::string> request;
  int days = 1825;
  bool admin = false;
};
Status Run(const EnrollArguments& arguments);

struct RevokeArguments {
  std::string job_file;
  std::vector<std::string> names;
  std::vector<std::string> fingerprints;
};
Status Run(const RevokeArguments& arguments);

struct RenewArguments {
  std::string job_file;
  std::vector<std::string> hosts;
};
Status Run(const RenewArguments& arguments);

struct AdminArguments {
  std::string file;  // A job file, or an admin's credentials.
  std::optional<std::string> credentials;
};

struct PauseArguments : AdminArguments {
  bool paused = true;
};
Status Run(const PauseArguments& arguments);

struct ServeArguments {
  std::string job_file;
  bool exit_when_done = false;
  bool stop_on_eof = false;
};
Status Run(const ServeArguments& arguments);

struct StatusArguments {
  std::string job_file;
  std::optional<uint32_t> round;
  bool json = false;
};
Status Run(const StatusArguments& arguments);

struct ExportArguments {
  std::string job_file;
  std::optional<uint32_t> round;
  bool best = false;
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
