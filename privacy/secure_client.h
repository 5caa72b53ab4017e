#ifndef FEDPRESS_PRIVACY_SECURE_CLIENT_H_
#define FEDPRESS_PRIVACY_SECURE_CLIENT_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "privacy/grid.h"
#include "privacy/masks.h"
#include "privacy/round_keys.h"
#include "privacy/shamir.h"

namespace fedpress {

// A client's side of one attempt at secure aggregation. It takes the server's prompts in turn, and
// answers each step once. A prompt that would weaken its protection fails, and ends the attempt.
class SecureClient {
 public:
  struct Settings {
    Occasion occasion;
    // All three are empty without TLS, and the texts are PEM. Every neighbour must be signed by
    // `peer_authorities`.
    std::string_view certificates;
    Signer sign;
    std::string_view peer_authorities;
    uint32_t min_cohort = 0;     // The fewest updates in a sum that may be unmasked.
    uint32_t fewest_in_sum = 0;  // The same, as the task has promised it.
    // The update gets its noise only once it is rounded, so nothing may be told of it before.
    bool withholds_sizes = false;
    // A digest of what else the task says. A neighbour that binds other terms does not count. Empty
    // to bind none.
    std::string terms;
  };

  // What `settings` point to must outlive this.
  explicit SecureClient(Settings settings) : settings_(std::move(settings)) {}

  // The answer to KEYS.
  Result<std::string> Advertise() const;

  // `update` is what the sizes are taken from. The answer to UPDATE is empty: the caller rounds to
  // grid(), adds masks(), and uploads.
  Result<std::string> Answer(ByteView prompt, std::span<const TensorView> update);

  SecureStep step() const { return step_; }  // The last that it has answered.
  const Grid& grid() const { return grid_; }
  const Masks& masks() const { return masks_; }
  // From UPDATE on; null unless the cohort adds its reports up.
  const schema::ReportLayoutT* reports() const { return reports_ ? &*reports_ : nullptr; }

  // Neighbours that bind no terms, and so count whatever they were told.
  size_t unbound_neighbours() const;
  // It has seen that the cohort, or some of it, is not on the terms of its task.
  bool has_other_terms() const { return has_other_terms_; }

 private:
  struct SumSecrets {
    Secret pair = RandomSecret();
    Secret own_seed = RandomSecret();
  };

  struct SharesOfSum {
    Share pair{};
    Share own_seed{};
  };
  using Shares = std::array<SharesOfSum, kSums>;

  struct Neighbour {
    PublicKeys keys;
    Secret channel;
    bool has_shared = false;
  };

  Status Take(const schema::PromptT& prompt, std::span<const TensorView> update,
              schema::AnswerT& answer);
  Status MeetNeighbours(const schema::PromptT& prompt);
  void DealShares(Notes& notes);
  Status TakeShares(const Notes& notes);
  Status MakeMasks(size_t sum);
  Status Reveal(size_t sum, const std::vector<uint32_t>& survivors, Notes& notes) const;
  Secret ChannelKey(uint32_t from, uint32_t to) const;

  const Settings settings_;
  const ExchangeKey share_key_{RandomSecret()};
  const std::array<SumSecrets, kSums> secrets_;

  SecureStep step_ = SecureStep::KEYS;
  Grid grid_;
  std::optional<schema::ReportLayoutT> reports_;
  uint32_t position_ = 0;
  uint32_t threshold_ = 0;
  std::map<uint32_t, Neighbour> neighbours_;
  std::map<uint32_t, Shares> held_;  // By whose they are, its own too.
  Masks masks_;
  bool has_other_terms_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_SECURE_CLIENT_H_
