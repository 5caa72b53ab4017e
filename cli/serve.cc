// fedpress serve

#include <memory>
#include <utility>

#include "cli/commands.h"
#include "cli/log.h"
#include "cli/serving.h"
#include "core/errors.h"
#include "server/cluster/etcd_lease.h"
#include "server/coordinator.h"
#include "server/start_up.h"

namespace fedpress::cli {
namespace {

Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  RETURN_IF_ERROR(EtcdLease::Create(config.cluster).status());
  return Server::Check(config, reads_state, log);
}

}  // namespace

Status Run(const ServeArguments& arguments) {
  Serving serving(arguments);
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  if (arguments.check) {
    RETURN_IF_ERROR(Check(config, /*reads_state=*/true, *MakeLog(config.logs_json)));
    fmt::print("{} is ready to serve.\n", arguments.job_file);
    return {};
  }

  std::unique_ptr<EtcdLease> candidate;
  bool is_checked = false;
  return serving.Run(config, [&]() -> Status {
    if (!config.cluster.etcd.empty()) {
      // Or a standby's mistakes would show only when it is needed.
      if (spdlog::logger quiet(""); !std::exchange(is_checked, true))
        RETURN_IF_ERROR(Check(config, /*reads_state=*/false, quiet));
      if (candidate == nullptr) {
        ASSIGN_OR_RETURN(candidate, EtcdLease::Create(config.cluster));
      }
      RETURN_IF_ERROR(candidate->Campaign());
      serving.log()->info("this server is now the leader");
    }
    const std::unique_ptr<EtcdLease> lease = std::move(candidate);
    ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                     Server::Start(config, serving.monitor(),
                                   [&] { return OpenJob(config, serving.log(), lease.get()); }));
    return serving.Serve(*server, [&] {
      return lease == nullptr || lease->SeemsHeld() ? Status()
                                                    : Unavailable("this server has lost its lease");
    });
  });
}

}  // namespace fedpress::cli
