#ifndef FEDPRESS_SERVER_PROCESS_SERVER_H_
#define FEDPRESS_SERVER_PROCESS_SERVER_H_

#include <functional>
#include <future>
#include <memory>

#include "server/host/job.h"
#include "server/monitor/monitor.h"
#include "server/transport/grpc/grpc_door.h"
#include "server/transport/https/https_door.h"

namespace fedpress {

// One job, served over gRPC and perhaps HTTPS. Destroying it stops it, and loses nothing that was
// acknowledged.
class Server {
 public:
  // Where enrolments are decided: here, under the lease if there is one, or else at a relay's root.
  struct Enrolling {
    Lease* lease = nullptr;
    EnrolmentGate::Registrar root;
  };

  // Serves the job that `open` gives, once the port and the certificates of `config` are in
  // hand, and returns when it listens. Every mistake in the job's set-up is found here. `monitor`
  // may be null, and must outlive the server.
  static Result<std::unique_ptr<Server>> Start(
      JobConfig config, Monitor* monitor, const std::function<Result<std::unique_ptr<Job>>()>& open,
      const Enrolling& enrolling);

  // Finds those mistakes too, but takes no port and changes no file.
  static Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log);

  ~Server();

  const Address& address(Door door = Door::kGrpc) const {
    return listener_->addresses(door).front();
  }

  // Whether the last round is committed, and whether all recent clients have been told.
  bool finished() const { return job_->view().finished(); }
  bool EveryoneKnowsOfFinish() const { return job_->view().EveryoneKnowsOfFinish(); }

  // Not OK once a stored model has changed under the server, which then commits nothing more.
  Status damage() const { return job_->view().damage(); }

 private:
  explicit Server(JobConfig config) : config_(std::move(config)) {}

  Status Bind();
  Status LoadCertificates();
  void OpenEnrolment(const Enrolling& enrolling);
  Status Serve(Monitor* monitor, const Enrolling& enrolling);
  void LogTlsWarnings(spdlog::logger& log) const;
  void ShareTrust() const;
  Status OpenDoors(const Enrolling& enrolling);
  void LogDoors(spdlog::logger& log) const;
  Status ReplaceTls(const Authenticator::Material& material);
  void Maintain();

  // Each uses those above it, and so must be destroyed before them.
  const JobConfig config_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Authenticator> authenticator_;  // Null without TLS, as are the next two.
  std::unique_ptr<LiveCredentials> grpc_tls_;
  std::unique_ptr<LiveTlsContext> https_tls_;
  std::unique_ptr<Job> job_;
  std::unique_ptr<Admission> admission_;
  std::unique_ptr<Enroller> enroller_;  // Null on a relay, and without TLS.
  std::unique_ptr<EnrolmentGate> enrolment_;
  std::unique_ptr<GrpcDoor> grpc_;
  std::unique_ptr<HttpsDoor> https_;  // Null if the job file leaves it closed.
  Monitor* monitor_ = nullptr;
  std::future<void> monitor_is_done_;  // Ready once no request of the monitor's uses the job.
  std::string last_trouble_;           // With the TLS files, so that it is logged only once.
  std::jthread maintainer_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_SERVER_H_
