#ifndef FEDPRESS_CLI_ADMIN_CONNECTION_H_
#define FEDPRESS_CLI_ADMIN_CONNECTION_H_

#include <functional>

#include "cli/commands.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress::cli {

using AdminCall = std::function<grpc::Status(v1::Admin::Stub&, grpc::ClientContext&)>;

// Makes one call as an admin. With a job file it goes to the server that runs on the job's state
// folder, and fails with kNotFound if none does.
Status CallAsAdmin(const AdminArguments& arguments, const AdminCall& call);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_ADMIN_CONNECTION_H_
