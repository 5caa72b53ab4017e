#ifndef FEDPRESS_SERVER_CLUSTER_RELAY_RUNNER_H_
#define FEDPRESS_SERVER_CLUSTER_RELAY_RUNNER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "server/cluster/mirror.h"
#include "server/cluster/root.h"
#include "server/driver.h"
#include "server/job_parts.h"
#include "server/round_opener.h"

namespace fedpress {

// What a relay's life with one set of the root's settings begins with.
struct RelayStart {
  Root& root;
  Mirror& mirror;
  schema::SyncResponseT first;     // With the settings and the head.
  std::atomic<bool>& is_outdated;  // Set once the root has other settings.
};

// Keeps a relay's rounds in step with its root's. One thread reports, so that the root never takes
// a busy relay for a dead one; one listens; and one copies models and adds up updates.
class RelayRunner final : public Driver {
 public:
  RelayRunner(JobParts parts, RelayStart& start) : parts_(std::move(parts)), start_(start) {}

  Status Recover() override;
  void Start(std::string address) override;
  std::shared_ptr<ServedVersion> served() const override { return opener_.served(); }
  LiveStatus status() const override;
  Result<Rollback> RollBack(uint32_t round) override;
  Status CheckServing() const override;
  Status Confirm() override { return {}; }
  void NoteStored(uint64_t version, const Participant& from) override;
  Result<std::optional<uint64_t>> FindUpdate(uint64_t version, const std::string& client) override;

 private:
  // What the root has open, or the relay.
  struct Position {
    bool operator==(const Position&) const = default;

    uint64_t head_version = 0;
    uint64_t version = 0;
    bool is_finished = false;
  };

  void Report(const std::stop_token& stop);
  bool IsReportDue(const Lobby::Progress& progress, Milliseconds since_last) const;
  schema::SyncRequestT MakeRequest(const Lobby::Progress& progress) const;
  void Take(const schema::SyncRequestT& request, schema::SyncResponseT response);
  void Listen(const std::stop_token& stop);
  void Work(const std::stop_token& stop);
  Status Follow(const Position& wanted, const std::string& head, const std::stop_token& stop);
  Status SettleClaims(const std::stop_token& stop);
  Status Open(const Position& position);
  Status AddUp(const schema::AssignmentT& assignment, const std::stop_token& stop);

  const JobParts parts_;
  RelayStart& start_;
  RoundOpener opener_{parts_};

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Position open_;
  Position wanted_;
  std::string wanted_head_;
  uint64_t instance_ = 0;
  std::vector<Participant> claims_;
  size_t claims_known_ = 0;
  size_t quota_ = 0;
  uint64_t assignment_id_ = 0;
  std::unique_ptr<schema::AssignmentT> assignment_;
  uint64_t settled_version_ = 0;
  std::map<std::string, uint64_t> settled_;
  uint64_t revocations_id_ = 0;
  Status revocations_trouble_;

  bool has_news_ = true;
  size_t waiting_reported_ = 0;
  Time answered_at_;
  Status root_trouble_;
  LiveStatus status_;

  std::vector<std::jthread> threads_;  // Last, so that they stop before the rest goes.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CLUSTER_RELAY_RUNNER_H_
