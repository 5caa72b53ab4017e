// The commands of the `fedpress` program, one file each. main.cc maps the command line to these.

#ifndef FEDPRESS_CLI_COMMANDS_H_
#define FEDPRESS_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {
struct JobConfig;
struct Override;
}  // namespace fedpress

namespace fedpress::cli {

struct JobArguments {
  // The job file, under the environment's overrides, and then the command line's.
  Result<JobConfig> ReadJob() const;
  Result<std::vector<Override>> Overrides() const;

  // Notes in the server's audit log what this user has done here, once there is a state folder. A
  // failure to do so is a warning.
  void Audit(std::string action, std::string detail, std::string job = "") const;

  std::string job_file;
  std::vector<std::string> settings;  // "key=value"
};

struct InitArguments {
  std::string directory;
  std::vector<std::string> model;
  std::vector<std::string> hosts;
};
Status Run(const InitArguments& arguments);

// For a command that writes the file with which a client connects.
struct CredentialsArguments : JobArguments {
  std::string output;
  std::optional<std::string> server;
  bool https = false;
  std::optional<std::string> server_name;
  std::optional<std::string> server_ca;
  std::optional<std::string> job;
};

struct EnrollArguments : CredentialsArguments {
  std::vector<std::string> names;
  std::optional<std::string> names_file;
  std::optional<std::string> request;
  bool keystore = false;
  int days = 1825;
  bool admin = false;
  std::vector<std::string> relay_hosts;
};
Status Run(const EnrollArguments& arguments);

struct InviteArguments : CredentialsArguments {
  int64_t uses = 1;
  double days = 7;
  std::vector<std::string> attributes;  // "name=value"
  bool sign_in = false;
};
Status Run(const InviteArguments& arguments);

struct RevokeArguments : JobArguments {
  std::vector<std::string> names;
  std::vector<std::string> fingerprints;
  std::vector<std::string> invitations;  // Ids or files.
  bool with_devices = false;
};
Status Run(const RevokeArguments& arguments);

struct RenewArguments : JobArguments {
  std::vector<std::string> hosts;
  bool enrolment = false;
};
Status Run(const RenewArguments& arguments);

// `job_file` may be an admin's credentials instead.
struct AdminArguments : JobArguments {
  // The job file's own job, or the one of this name that was submitted to its server.
  Result<JobConfig> ReadChosenJob() const;

  std::optional<std::string> credentials;
  std::string job;  // Empty for the one that the server was started with.
};

struct SubmitArguments : JobArguments {
  std::string credentials;  // An admin's, or the server's job file.
  bool model_on_server = false;
  bool update = false;
};
Status Run(const SubmitArguments& arguments);

struct JobsArguments : AdminArguments {
  bool json = false;
};
Status Run(const JobsArguments& arguments);

struct ControlArguments : AdminArguments {
  enum class Action : uint8_t { kPause, kResume, kStop, kRemove };
  Action action = Action::kPause;
};
Status Run(const ControlArguments& arguments);

struct ReloadArguments : AdminArguments {};
Status Run(const ReloadArguments& arguments);

struct RollbackArguments : AdminArguments {
  uint32_t round = 0;
};
Status Run(const RollbackArguments& arguments);

struct PublishArguments : AdminArguments {
  uint32_t round = 0;
};
Status Run(const PublishArguments& arguments);

struct HealthArguments {
  std::string monitor = "127.0.0.1:7879";
  bool ready = false;
};
Status Run(const HealthArguments& arguments);

struct ServeArguments : JobArguments {
  std::optional<int> hooks;  // The socket of a HookChannel.
  bool exit_when_done = false;
  bool stop_on_eof = false;
  bool check = false;
};
Status Run(const ServeArguments& arguments);

// `job_file` is the relay's credentials.
struct RelayArguments : ServeArguments {};
Status Run(const RelayArguments& arguments);

struct StatusArguments : AdminArguments {
  std::optional<uint32_t> round;
  bool json = false;
  bool csv = false;
  bool watch = false;
  bool is_about_privacy = false;
};
Status Run(const StatusArguments& arguments);

struct ExportArguments : AdminArguments {
  std::optional<uint32_t> round;
  bool best = false;
  std::optional<uint32_t> before_rollback;
  bool trainable = false;
  std::string output;
};
Status Run(const ExportArguments& arguments);

struct BackupArguments : JobArguments {
  std::string output;
};
Status Run(const BackupArguments& arguments);

struct CodecsArguments {
  std::optional<std::string> model;
  std::optional<std::string> minus;
  std::vector<std::string> specs;
  std::vector<std::string> plugins;
  uint64_t min_elements = 1024;
  bool layers = false;
  bool json = false;
};
Status Run(const CodecsArguments& arguments);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_COMMANDS_H_
