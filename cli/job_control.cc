// fedpress pause, resume, stop, remove and reload

#include "cli/admin_connection.h"
#include "core/errors.h"
#include "server/admin/admin_desk.h"

namespace fedpress::cli {

Status Run(const ControlArguments& arguments) {
  v1::HostRequest request;
  const char* done = "";
  switch (arguments.action) {
    case ControlArguments::Action::kPause:
      request.mutable_pause();
      done = "Paused: no task goes out, and those that are out may still deliver.";
      break;
    case ControlArguments::Action::kResume:
      request.mutable_resume();
      done = "Resumed.";
      break;
    case ControlArguments::Action::kStop:
      request.mutable_stop();
      done = "Stopped: its clients hear that it is finished. `fedpress resume` goes on.";
      break;
    case ControlArguments::Action::kRemove:
      request.mutable_remove();
      done = "Removed, with its models and its history.";
      break;
  }
  RETURN_IF_ERROR(CallAsAdmin(arguments, request).status());
  fmt::print("{}\n", done);
  return {};
}

Status Run(const ReloadArguments& arguments) {
  v1::HostRequest request;
  request.mutable_reload();
  ASSIGN_OR_RETURN(const v1::HostResponse response, CallAsAdmin(arguments, request));
  const Reloaded done{{response.changed_keys().begin(), response.changed_keys().end()},
                      {response.reopened_jobs().begin(), response.reopened_jobs().end()}};
  fmt::print("Reloaded: {}.\n", done.Describe());
  return {};
}

}  // namespace fedpress::cli
