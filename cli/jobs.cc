// fedpress jobs

#include <algorithm>

#include <nlohmann/json.hpp>

#include "cli/admin_connection.h"
#include "core/errors.h"

namespace fedpress::cli {
namespace {

void PrintJobsJson(const v1::HostResponse& response) {
  nlohmann::ordered_json jobs = nlohmann::ordered_json::array();
  for (const v1::JobSummary& job : response.jobs()) {
    jobs.push_back({{"name", job.name()},
                    {"main", job.is_main()},
                    {"state", job.state()},
                    {"round", job.round()},
                    {"rounds", job.rounds()}});
    for (const auto& [key, text] : {std::pair{"waiting_for", job.waiting_for()},
                                    {"failure", job.failure()},
                                    {"submitted_by", job.submitted_by()},
                                    {"submitted_at", job.submitted_at()}}) {
      if (!text.empty()) jobs.back()[key] = text;
    }
  }
  fmt::print("{}\n", jobs.dump(2));
}

void PrintJobsText(const v1::HostResponse& response) {
  size_t width = 4;
  for (const v1::JobSummary& job : response.jobs()) width = std::max(width, job.name().size());
  const auto print = [width](const auto&... cells) {
    fmt::print("{1:{0}}  {2:10}  {3:>11}  {4}\n", width, cells...);
  };
  print("name", "state", "rounds", "from");
  for (const v1::JobSummary& job : response.jobs()) {
    print(job.name(), job.state(),
          job.rounds() > 0 ? fmt::format("{}/{}", job.round(), job.rounds()) : "",
          job.is_main() ? "the server's job file"
                        : fmt::format("{} at {}", job.submitted_by(), job.submitted_at()));
    if (!job.failure().empty()) fmt::print("  {}\n", job.failure());
  }
}

}  // namespace

Status Run(const JobsArguments& arguments) {
  v1::HostRequest request;
  request.mutable_list_jobs();
  ASSIGN_OR_RETURN(const v1::HostResponse response, CallAsAdmin(arguments, request));
  arguments.json ? PrintJobsJson(response) : PrintJobsText(response);
  return {};
}

}  // namespace fedpress::cli
