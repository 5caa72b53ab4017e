// fedpress publish

#include "cli/admin_connection.h"
#include "core/errors.h"

namespace fedpress::cli {

Status Run(const PublishArguments& arguments) {
  v1::HostRequest request;
  request.mutable_publish()->set_round(arguments.round);
  RETURN_IF_ERROR(CallAsAdmin(arguments, request).status());
  fmt::print("Published the model after round {}.\n", arguments.round);
  return {};
}

}  // namespace fedpress::cli
