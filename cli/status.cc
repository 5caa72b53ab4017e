// fedpress status

#include <algorithm>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/job/job_config.h"
#include "server/round_log.h"
#include "server/store/snapshot.h"

namespace fedpress::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kRoundsShown = 10;

struct JobStatus {
  std::string_view State() const {
    if (history.size() >= rounds) return "finished";
    if (live) return "running";
    return started ? "stopped" : "new";
  }

  uint32_t rounds = 0;
  bool started = false;
  std::optional<LiveStatus> live;
  std::vector<RoundRecord> history;
};

Result<JobStatus> Read(const JobConfig& config) {
  JobStatus status{.rounds = config.rounds};
  ASSIGN_OR_RETURN(status.live, ReadLiveStatus(config.state_dir));
  ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, Snapshot::Read(config.state_dir));
  if (!snapshot) return status;
  status.started = true;
  RETURN_IF_ERROR(snapshot->WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
    if (commit.record.round > 0) status.history.push_back(commit.record);
    return true;
  }));
  std::ranges::reverse(status.history);
  return status;
}

void PrintJson(const JobStatus& status) {
  Json json = {
      {"state", status.State()}, {"round", status.history.size()}, {"rounds", status.rounds}};
  if (status.live) {
    json["server"] = {{"address", status.live->address},
                      {"updates", status.live->updates},
                      {"waiting_clients", status.live->waiting_clients},
                      {"waiting_for", status.live->waiting_for}};
  }
  json["history"] = Json::array();
  for (const RoundRecord& record : status.history) {
    Json& round = json["history"].emplace_back(Json{
        {"round", record.round},
        {"clients", record.participants.size()},
        {"examples", record.Examples()},
        {"bytes_up", record.traffic.up},
        {"bytes_down", record.traffic.down},
        {"uncompressed_bytes_up", record.traffic.uncompressed_up},
        {"uncompressed_bytes_down", record.traffic.uncompressed_down},
        {"metrics", record.Metrics()},
        {"seconds", record.seconds},
        {"closed_at", record.closed_at},
    });
    if (!record.failure.empty()) round["failure"] = record.failure;
  }
  fmt::print("{}\n", json.dump(2));
}

void PrintText(const JobStatus& status) {
  fmt::print("{}: {} of {} rounds committed\n", status.State(), status.history.size(),
             status.rounds);
  if (status.live && !status.live->address.empty()) {
    fmt::print("the server listens on {}\n", status.live->address);
  }
  if (status.live && !status.live->waiting_for.empty()) {
    fmt::print("round {} is waiting for {}\n", status.history.size() + 1, status.live->waiting_for);
  }
  uint64_t moved = 0;
  uint64_t uncompressed = 0;
  for (const RoundRecord& record : status.history) {
    moved += record.traffic.total();
    uncompressed += record.traffic.uncompressed_total();
    if (record.round + kRoundsShown > status.history.size()) {
      fmt::print("{}\n", DescribeRound(record, status.rounds));
    }
  }
  if (moved == 0) return;
  const double ratio = static_cast<double>(uncompressed) / static_cast<double>(moved);
  fmt::print("traffic: {} instead of {}, compression {:.2f}x", HumanBytes(moved),
             HumanBytes(uncompressed), ratio);
  fmt::print("{}\n", ratio > 1 ? fmt::format(", {:.1f}% saved", 100 - 100 / ratio) : "");
}

}  // namespace

Status Run(const StatusArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, ReadJobFile(arguments.job_file));
  ASSIGN_OR_RETURN(const JobStatus status, Read(config));
  arguments.json ? PrintJson(status) : PrintText(status);
  return {};
}

}  // namespace fedpress::cli
