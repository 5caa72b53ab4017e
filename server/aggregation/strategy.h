#ifndef FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_
#define FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/aggregation/cohort.h"
#include "server/command.h"

namespace fedpress {

// A rule for turning a round's updates into the next model, one chunk at a time. As it stands it is
// federated averaging (McMahan et al. 2017). It holds only settings, and is used by many threads.
class Strategy {
 public:
  // Numbers that the strategy keeps for each trainable value, in the checkpoint.
  struct StateArray {
    std::string name;
    double initial_value = 0;
  };
  using State = std::span<const std::span<double>>;

  virtual ~Strategy() = default;

  // What an update that is so many versions behind is multiplied by.
  virtual double Discount(uint32_t /*staleness*/) const { return 1; }

  // Makes one piece of all members'. For floating buffers too, where this is the result.
  virtual Status Combine(const Piece& piece, std::span<double> combined) const {
    return piece.Mean(combined);
  }

  virtual std::vector<StateArray> StateArrays() const { return {}; }

  // Turns the combined change of a trainable tensor into the step that its weights take.
  virtual void Step(std::span<double> /*change*/, State /*state*/) const {}
};

// The job file's [aggregation] table.
struct AggregationConfig {
  std::string name;
  std::shared_ptr<const Strategy> strategy;
  bool by_examples = true;
  std::optional<double> max_norm;
  std::optional<int64_t> max_examples;
  std::optional<Command> external;  // Makes the trainable tensors instead.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_
