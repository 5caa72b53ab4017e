#ifndef FEDPRESS_CLI_ADMIN_CONNECTION_H_
#define FEDPRESS_CLI_ADMIN_CONNECTION_H_

#include <functional>
#include <memory>
#include <string>

#include "cli/commands.h"
#include "proto/host.pb.h"

namespace fedpress::cli {

// An admin's calls to a server, by either door. Of several addresses it finds the leader's.
class AdminConnection {
 public:
  // With a job file it goes to the server that runs on the job's state folder, and fails with
  // kNotFound if none does.
  static Result<AdminConnection> Open(const AdminArguments& arguments);

  // The request is about the job of the arguments, unless it names one. Prints the warnings.
  Result<v1::HostResponse> Call(v1::HostRequest request);

  // Gives `sink` the parts of a parcel, from the first on.
  Status Fetch(const v1::Parcel& first, const std::function<Status(std::string_view)>& sink);

 private:
  using Caller = std::function<Result<v1::HostResponse>(const v1::HostRequest&)>;

  AdminConnection(Caller caller, std::string job)
      : caller_(std::move(caller)), job_(std::move(job)) {}

  Caller caller_;
  std::string job_;
};

// Whether the file is a credentials file, and not a job file.
Result<bool> IsCredentialsFile(const std::string& path);

Result<v1::HostResponse> CallAsAdmin(const AdminArguments& arguments, v1::HostRequest request);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_ADMIN_CONNECTION_H_
