#ifndef FEDPRESS_SERVER_HOST_SUBMISSIONS_H_
#define FEDPRESS_SERVER_HOST_SUBMISSIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "server/config/submitted_config.h"

namespace fedpress {

// What belongs to the server and not to its main job lies in this part of the state folder.
inline Path HostFolder(const HostConfig& host) { return host.state_dir / "host"; }
inline Path JobsFolder(const HostConfig& host) { return HostFolder(host) / "jobs"; }
inline Path InvitationsFolder(const HostConfig& host) { return HostFolder(host) / "invitations"; }
// For what is on its way in or out. It is emptied at each start.
inline Path ScratchArea(const HostConfig& host) { return HostFolder(host) / "scratch"; }

// A submitted job on disk: a folder with its record, its job file, its first model and its state.
struct Submission {
  static constexpr const char* kRecordFile = "submission.json";
  static constexpr const char* kJobFile = "job.toml";

  static Result<Submission> Read(const Path& folder);
  Status WriteRecord() const;

  Path state_dir() const { return folder / "state"; }

  // Fails unless the model that was sent has these SHA-256 hashes, one for each file.
  Status CheckHasModel(const std::vector<std::string>& hashes) const;

  // The job as it would run on `host`, by its job file or by `text` in place of that.
  Result<JobConfig> ReadConfig(const HostConfig& host) const;
  Result<JobConfig> ConfigFrom(std::string text, std::string origin, const HostConfig& host) const;

  Path folder;
  std::string name;
  std::string submitted_by;
  std::string submitted_at;
  std::vector<std::string> model;  // Files in the folder, or absolute paths on the server.
};

// The main job's, and those of as many submitted jobs as can be listed.
std::vector<Path> StateFolders(const HostConfig& host);

// The submitted job of this name, without a running server.
Result<JobConfig> ReadSubmittedJob(const HostConfig& host, const std::string& name);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_SUBMISSIONS_H_
