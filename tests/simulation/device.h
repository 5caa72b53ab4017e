#ifndef FEDPRESS_TESTS_SIMULATION_DEVICE_H_
#define FEDPRESS_TESTS_SIMULATION_DEVICE_H_

#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/ledger.h"
#include "tests/simulation/machine.h"

namespace fedpress {

// A client that keeps to the protocol, on a device that does not: it may give a task back, vanish,
// break an upload off, miss a receipt, repeat an old upload, or move to another server.
class Device {
 public:
  Device(std::string name, std::vector<Machine*> servers, Surroundings& world, Ledger& ledger);

  // Does the next small thing.
  void Act();

  // Both tensors of the model that it trains, with zeros.
  static Model FirstModel();

 private:
  struct Task {
    Caller caller;
    uint64_t manifest_id = 0;
    SimulatedUpdate update;
    uint32_t next_frame = 0;
  };

  bool ByChance(size_t one_in) { return !world_.is_calm && world_.dice.OneIn(one_in); }
  void CheckIn(Job& job);
  void Take(const Offer& offer);
  void Upload(Job& job);
  void DropTask();

  const Caller identity_;
  const std::vector<Machine*> servers_;  // The root first.
  Surroundings& world_;
  Ledger& ledger_;
  Machine* server_;
  bool is_polling_ = false;
  std::optional<Task> task_;
  std::optional<Task> last_task_;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_DEVICE_H_
