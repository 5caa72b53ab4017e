// fedpress serve

#include <memory>

#include "cli/commands.h"
#include "cli/log.h"
#include "cli/serving.h"
#include "core/errors.h"
#include "server/host/start_up.h"
#include "server/process/etcd/etcd_lease.h"
#include "server/process/etcd/etcd_tls.h"

namespace fedpress::cli {
namespace {

Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  RETURN_IF_ERROR(EtcdTls::Read(config.cluster).status());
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

  std::unique_ptr<Candidate> candidate;
  return serving.Run(config, [&]() -> Status {
    std::unique_ptr<Lease> lease;
    if (!config.cluster.etcd.empty()) {
      if (candidate == nullptr) {
        // Without this check, a standby's mistakes would show only when it has to take over.
        spdlog::logger quiet("");
        RETURN_IF_ERROR(Check(config, /*reads_state=*/false, quiet));
        ASSIGN_OR_RETURN(EtcdTls tls, EtcdTls::Read(config.cluster));
        candidate = std::make_unique<Candidate>(config.cluster, config.state_dir, std::move(tls),
                                                serving.log());
      }
      ASSIGN_OR_RETURN(lease, candidate->Campaign());
      serving.log()->info("this server is now the leader");
    }
    ASSIGN_OR_RETURN(
        const std::unique_ptr<Server> server,
        Server::Start(config, serving.monitor(),
                      [&] { return OpenJob(config, serving.ResourcesForJob(), lease.get()); },
                      {.lease = lease.get()}));
    return serving.Serve(*server, [&] {
      return lease == nullptr || lease->SeemsHeld() ? Status()
                                                    : Unavailable("this server has lost its lease");
    });
  });
}

}  // namespace fedpress::cli
