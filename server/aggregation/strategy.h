#ifndef FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_
#define FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/thread_pool.h"
#include "fedpress/config.h"
#include "server/aggregation/cohort.h"
#include "server/system/command.h"

namespace fedpress {

// What the rest of the server needs to know of a strategy. Nothing asks for its name.
struct StrategyTraits {
  // Its result is no function of the updates' sum, so it rules out relays and [privacy].
  bool needs_every_update = false;
  // It drops extreme values, and so cannot believe a client's count of examples either.
  bool is_robust = false;
  // If not 0, tasks last this many further rounds, and `concurrency` of them are out at a time.
  uint32_t max_staleness = 0;
  std::optional<size_t> concurrency;
  // What it adds to the config of every task.
  Config task_config;
  // If set, each of so many clients keeps state that the server's must match. So all weigh the
  // same, and no noise may come between them.
  std::optional<size_t> stateful_clients;
  // The user's own rule makes the trainable tensors and the payloads: `command`, or else a hook.
  bool is_external = false;
  std::optional<Command> command;
};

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

  explicit Strategy(StrategyTraits traits = {}) : traits_(std::move(traits)) {}
  virtual ~Strategy() = default;

  const StrategyTraits& traits() const { return traits_; }

  // Settles the roles of tensors that the model has only for the strategy's sake.
  virtual Status FitModel(std::span<TensorSlot> /*tensors*/) const { return {}; }

  // These fail for a report, or a round of so few updates, that it cannot work with.
  virtual Status CheckUpdate(const Report& /*report*/) const { return {}; }
  virtual Status CheckCohort(size_t /*updates*/) const { return {}; }

  // Before the fold: changes the members' weights and scales by what all of them have sent.
  // `pieces` are those of a cohort with a copy of the members.
  virtual Status Reweigh(std::span<Member> /*members*/, std::span<const Piece> /*pieces*/,
                         ThreadPool& /*pool*/) const {
    return {};
  }

  // What an update that is so many versions behind is multiplied by.
  virtual double Discount(uint32_t /*staleness*/) const { return 1; }

  // Combines the members' values for one piece. For a floating buffer, that is its next value.
  virtual Status Combine(const Piece& piece, std::span<double> combined) const {
    return piece.Mean(combined);
  }

  virtual std::vector<StateArray> StateArrays() const { return {}; }

  // Turns the combined change of a trainable tensor into the step that its weights take.
  virtual void Step(const Piece& /*piece*/, std::span<double> /*change*/, State /*state*/) const {}

 private:
  StrategyTraits traits_;
};

// The job file's [aggregation] table.
struct AggregationConfig {
  std::string name;
  std::shared_ptr<const Strategy> strategy;
  bool by_examples = true;
  std::optional<double> max_norm;
  std::optional<int64_t> max_examples;
  bool is_private = false;  // Weights are then applied under the masks, or not at all.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_STRATEGY_H_
