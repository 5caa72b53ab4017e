#ifndef FEDPRESS_SERVER_PROCESS_SERVER_H_
#define FEDPRESS_SERVER_PROCESS_SERVER_H_

#include <functional>
#include <memory>

#include "server/config/job_config.h"

namespace spdlog {
class logger;
}

namespace fedpress {

class Job;
class Monitor;

// One job, served over gRPC. Destroying it stops it, and loses nothing that was acknowledged.
class Server {
 public:
  // Serves the job that `open` gives, once the port and the certificates of `config` are in
  // hand, and returns when it listens. Every mistake in the job's set-up is found here. `monitor`
  // may be null, and must outlive the server.
  static Result<std::unique_ptr<Server>> Start(
      JobConfig config, Monitor* monitor,
      const std::function<Result<std::unique_ptr<Job>>()>& open);

  // Finds those mistakes too, but takes no port and changes no file.
  static Status Check(const JobConfig& config, bool reads_state, spdlog::logger& log);

  ~Server();

  const Address& address() const;

  // Whether the last round is committed, and whether all recent clients have been told.
  bool finished() const;
  bool EveryoneKnowsOfFinish() const;

  // Not OK once a stored model has changed under the server, which then commits nothing more.
  Status damage() const;

 private:
  struct Parts;
  Server();

  std::unique_ptr<Parts> parts_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_SERVER_H_
