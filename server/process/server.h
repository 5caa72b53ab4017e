#ifndef FEDPRESS_SERVER_PROCESS_SERVER_H_
#define FEDPRESS_SERVER_PROCESS_SERVER_H_

#include <functional>
#include <future>
#include <memory>

#include "server/admin/admin_desk.h"
#include "server/host/supervisor.h"
#include "server/monitor/host_readings.h"
#include "server/monitor/monitor.h"
#include "server/process/server_tls.h"
#include "server/transport/grpc/grpc_door.h"
#include "server/transport/https/https_door.h"

namespace fedpress {

// What a process lends to its server. All must outlive that.
struct ServerResources {
  std::shared_ptr<spdlog::logger> log;
  ThreadPools& pools;
  Monitor* monitor = nullptr;
  Lease* lease = nullptr;                           // Under failover.
  std::function<Result<JobConfig>()> reread;        // The job file as it is now, for a reload.
  std::function<void(const JobConfig&)> on_reload;  // Once that is in force.
  EnrolmentGate::Registrar root;                    // On a relay: where enrolments go.
};

// Jobs, served over gRPC and perhaps HTTPS. Destroying it stops it, and loses nothing that was
// acknowledged.
class Server {
 public:
  // Serves the job and those that have been submitted to its state folder, and returns when it
  // listens. Every mistake in the job's set-up is found here.
  static Result<std::unique_ptr<Server>> Start(const JobConfig& config, ServerResources resources);

  // The same for jobs that the caller keeps. `open` runs the first, which `config` is for.
  static Result<std::unique_ptr<Server>> StartRelay(const JobConfig& config,
                                                    ServerResources resources,
                                                    const std::function<Status(Host&)>& open);

  // Finds those mistakes too, but takes no port and changes no file.
  static Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log);

  ~Server();

  const Address& address(Door door = Door::kGrpc) const {
    return listener_->addresses(door).front();
  }
  Host& host() { return host_; }

  // To be called often. Closes the jobs whose stored models have changed under them, and fails
  // once no job is left.
  Status CloseDamagedJobs() { return supervisor_ ? supervisor_->CloseDamaged() : Status(); }

  // Asks for a reload as an admin would, and does not wait for it.
  void ReloadOnSignal();

 private:
  Server(HostConfig config, ServerResources resources)
      : resources_(std::move(resources)),
        host_(std::move(config), resources_.log, resources_.pools) {}

  Status Bind(const RoundRules& rules);
  Status LoadCertificates();
  Status Serve();
  void OpenEnrolment();
  Status OpenDoors();
  void ShowOnMonitor(Monitor& monitor);
  void LogDoors();
  void Maintain();
  Result<Reloaded> Reload();
  Result<Reloaded> TryToReload() FEDPRESS_REQUIRES(reload_mutex_);
  Status SwitchTo(const HostConfig& next);
  HostReadings Readings();

  // Each uses those above it, and so must be destroyed before them.
  const ServerResources resources_;
  std::unique_ptr<Listener> listener_;
  Host host_;
  std::unique_ptr<ServerTls> tls_;      // Null without TLS.
  std::unique_ptr<Enroller> enroller_;  // Null then too, and on a relay.

  Mutex reload_mutex_;
  Mutex readings_mutex_;
  std::string reload_failure_ FEDPRESS_GUARDED_BY(readings_mutex_);

  std::unique_ptr<Supervisor> supervisor_;  // Null on a relay, as is the next.
  std::unique_ptr<AdminDesk> desk_;
  std::unique_ptr<Admission> admission_;
  std::unique_ptr<EnrolmentGate> enrolment_;
  std::unique_ptr<GrpcDoor> grpc_;
  std::unique_ptr<HttpsDoor> https_;   // Null if the job file leaves it closed.
  std::future<void> monitor_is_done_;  // Ready once no request of the monitor's uses the host.
  std::jthread maintainer_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_SERVER_H_
