#ifndef FEDPRESS_PRIVACY_SECURE_SERVER_H_
#define FEDPRESS_PRIVACY_SECURE_SERVER_H_

#include <cstdint>
#include <ctime>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "privacy/grid.h"
#include "privacy/masks.h"
#include "privacy/neighbourhood.h"
#include "privacy/report_sums.h"
#include "privacy/round_keys.h"
#include "privacy/shamir.h"

namespace fedpress {

// The server's side of one attempt at secure aggregation. The caller hands out prompts, passes in
// answers, and decides when a step has had its time. Not thread-safe.
class SecureServer {
 public:
  struct Member {
    std::string name;
    std::string keys;  // They have passed CheckKeys.
    uint64_t examples = 1;
    std::time_t expires = 0;                          // As CheckKeys has said.
    std::optional<std::vector<std::string>> metrics;  // If it offers its report: their names.
  };

  struct Settings {
    uint64_t attempt = 0;
    int bits = 8;
    uint64_t weight_cap = 1;
    size_t tensors = 0;
    size_t tallies = Tallies::kCodes;  // With the words of the job's sums.
    std::optional<double> range;       // Without it, the cohort finds one for each tensor.
    // These need `range`.
    uint64_t rotation_span = 0;  // If not 0, updates are rotated, provided that every member can.
    double noise_stddev = 0;     // Of what the server or the clients will add to the sum.
  };

  // Refuses what would make other clients leave. `fingerprint` is that of the caller's certificate,
  // or empty without TLS. Returns the time from which they would, as that certificate expires.
  static Result<std::time_t> CheckKeys(ByteView keys, const Occasion& occasion,
                                       const std::string& fingerprint);

  // Seats at least two members, in random order. The step is then SHARES.
  SecureServer(std::vector<Member> members, const Settings& settings);

  // At REVEAL_UPDATE: all that it takes to ask the same survivors again after a restart.
  std::string Save() const { return Serialized(state_); }
  static Result<SecureServer> Restore(ByteView saved);

  uint64_t id() const { return state_.accord->attempt(); }
  SecureStep step() const { return step_; }
  Grid grid() const { return Grid::Of(*state_.accord, state_.ranges, state_.rotated.get()); }
  bool has_room_for_noise() const { return state_.has_room_for_noise; }
  std::optional<uint32_t> PositionOf(const std::string& name) const;
  const schema::SeatT& seat(uint32_t position) const { return *state_.seats.at(position); }
  size_t tallies() const { return state_.masked_tallies.size(); }
  uint32_t cohort() const { return state_.accord->cohort(); }

  bool Awaits(uint32_t position) const {
    return step_ != SecureStep::DONE && seat(position).is_alive && !answered_.contains(position);
  }
  size_t awaited() const { return alive_ - answered_.size(); }
  bool HasEnough() const;  // Waiting longer would change nothing.

  // For a client that it awaits. A malformed answer is refused, and leaves no trace.
  std::string Prompt(uint32_t position) const;
  Status Take(uint32_t position, ByteView answer);
  // At UPDATE, once the caller has stored that client's upload.
  Status TakeUpdate(uint32_t position, std::span<const uint32_t> masked_tallies);

  // Drops those who have not answered. If it fails, the attempt is over.
  Status Advance();

  // At DONE. What is left in the survivors' sum, and must be subtracted.
  const Masks& masks() const { return masks_; }
  std::vector<uint32_t> tally_codes() const;
  // Nothing if some member has not offered its report, or has spoilt the sums.
  std::optional<ReportSums> report_sums() const;

 private:
  SecureServer() = default;

  void Index();
  bool IsRevealing() const {
    return step_ == SecureStep::REVEAL_SIZES || step_ == SecureStep::REVEAL_UPDATE;
  }
  Status TakeShares(uint32_t position, const Notes& notes);
  Status TakeSizes(ByteView masked);
  Status TakeRevealed(uint32_t position, const Notes& notes);
  Status DropSilent();
  Status Unmask();

  schema::AttemptT state_;
  std::map<std::string, uint32_t> positions_;
  Neighbourhood neighbourhood_{0};
  SecureStep step_ = SecureStep::SHARES;
  size_t alive_ = 0;
  std::set<uint32_t> answered_;
  std::vector<std::map<uint32_t, Octets>> inboxes_;  // Sealed shares, by receiver and sender.
  std::vector<uint32_t> size_marks_;
  std::vector<std::map<uint32_t, Share>> revealed_;  // By whose they are, and holder.
  Masks masks_;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_SECURE_SERVER_H_
