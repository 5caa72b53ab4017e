#ifndef FEDPRESS_SERVER_CLUSTER_RELAY_DESK_H_
#define FEDPRESS_SERVER_CLUSTER_RELAY_DESK_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "schema/relay_generated.h"
#include "server/job/job_config.h"
#include "server/job_parts.h"
#include "server/round/lobby.h"
#include "server/round/parking.h"
#include "server/served_version.h"
#include "server/store/spool.h"
#include "server/store/store.h"
#include "server/ticket.h"
#include "server/traffic_meter.h"

namespace fedpress {

// What relays have added to a round.
struct Relayed {
  // Keeps the order of names.
  void AddParticipantsTo(std::vector<Participant>& others) const;

  std::vector<Participant> participants;
  std::vector<std::pair<SpooledUpdate, double>> sums;  // Each a mean, with its total weight.
};

// The root's side of its relays.
//
// Relays claim the updates that they hold, by name, and each name takes a place in the lobby once.
// When the round closes, every name is assigned to one relay, and only then do they add up. None of
// this is stored: no client has a final receipt before the commit, so after a restart the relays
// claim again.
class RelayDesk {
 public:
  // All must outlive this.
  RelayDesk(const JobConfig& config, const Store& store, Lobby& lobby, const TicketOffice& tickets,
            TrafficMeter& traffic, spdlog::logger& log)
      : config_(config),
        store_(store),
        lobby_(lobby),
        tickets_(tickets),
        traffic_(traffic),
        log_(log) {}

  // What this server enforces, and never what its files may hold by now: the text of its
  // authorities and of its revocations, or nothing without TLS. No relay can join before.
  // Thread-safe.
  void SetTrust(std::vector<std::string> authorities, std::string revocations);

  // For relays. Thread-safe.
  Result<std::string> Sync(const std::string& name, ByteView bytes);
  Result<std::string> Read(ByteView bytes);
  Result<std::string> Settle(ByteView bytes);
  Parking& parking() { return parking_; }
  // Where the sum of this relay goes, and in what form; null if none is due.
  std::shared_ptr<const Manifest> SumManifest(uint64_t assignment, uint64_t instance);
  Lobby& sums_lobby() { return sums_lobby_; }
  bool AllKnowOfFinish();
  size_t count();

  // For the thread that runs the job.
  // Once the lobby has opened `served`, or has finished.
  // Relays are told of the head's patches only if this server has found them sound.
  void Reset(const ServedVersion& served, bool serves_patches, bool is_finished);
  void Tick(const Lobby::Progress& progress);
  // Once the lobby has closed. After a failure it may be open again.
  Result<Relayed> Collect(const KeepWaiting& keep_waiting);

 private:
  struct Relay {
    std::string name;
    Time heard_at;
    size_t population = 0;
    bool knows_of_finish = false;

    // In this round.
    std::vector<Participant> claims;
    size_t claims_tried = 0;
    size_t reserved = 0;
    std::optional<Time> arrived_at;
    std::vector<uint32_t> assigned;
    double assigned_weight = 0;
  };

  struct Seat {
    uint64_t instance;
    uint32_t claim;
  };

  void Reserve();
  uint32_t Grant(uint64_t instance, Relay& relay, const schema::SyncRequestT& request);
  void SeatClaims(uint64_t instance, Relay& relay);
  void DropSilent(Time now);
  Result<size_t> Assign(Relayed& relayed);

  const JobConfig& config_;
  const Store& store_;
  Lobby& lobby_;
  const TicketOffice& tickets_;
  TrafficMeter& traffic_;
  spdlog::logger& log_;
  Lobby sums_lobby_{std::chrono::steady_clock::now};
  Parking parking_;

  std::mutex mutex_;
  schema::SettingsT settings_;
  std::string revocations_;
  Commit head_;
  uint64_t version_ = 0;
  uint32_t round_ = 0;
  bool is_evaluation_ = false;
  bool is_finished_ = false;
  bool was_handing_out_ = false;
  std::map<uint64_t, Relay> relays_;  // By instance.
  std::map<std::string, Seat> seats_;
  uint64_t assignment_ = 0;  // While sums are due.
  bool is_collected_ = false;
  std::shared_ptr<const Manifest> sum_manifest_;
};

// Each tensor as it is held, with no codec.
Manifest ManifestOfSums(const std::vector<TensorSlot>& tensors);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CLUSTER_RELAY_DESK_H_
