#ifndef FEDPRESS_SERVER_MODES_PRIVACY_CENTRAL_NOISE_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_CENTRAL_NOISE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "privacy/noise.h"
#include "server/aggregation/cohort.h"
#include "server/storage/store.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// The noise that the server adds to one round's sum: fresh Gaussian noise, less what DP-FTRL takes
// back of the earlier rounds'. Thread-safe.
class CentralNoise {
 public:
  // The tensors of the file that holds DP-FTRL's buffers; none if the noise is independent. They
  // are F64, since what a coarser type rounded away would add to each client's sensitivity.
  static std::map<std::string, TensorType> StateTypes(const Store& store);

  // The most by which correlated noise exceeds the plan's deviation, for the room in a ring.
  static constexpr double kMostGrowth = 1.25;

  // For the round after the store's head. `occasion` is all that its sum depends on, and the same
  // text gives the same noise after a crash. `next_state` has the types above, and must outlive
  // this.
  static Result<CentralNoise> Draw(const Store& store, const NoisePlan& plan, std::string occasion,
                                   const ModelWriter* next_state, spdlog::logger& log);

  // Must be called once for each floating piece, since it writes that piece of the next state.
  Status AddTo(const Piece& piece, std::span<double> sum) const;
  double OfVote() const;

 private:
  CentralNoise(const NoisePlan& plan, BufferedToeplitz correlation, const ModelWriter* next_state)
      : plan_(plan), correlation_(std::move(correlation)), next_state_(next_state) {}

  NoisePlan plan_;
  BufferedToeplitz correlation_;
  const ModelWriter* next_state_;
  MappedModel state_;  // Without it, the buffers are zeros. They are in units of the deviation.
  Secret seed_{};
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_CENTRAL_NOISE_H_
