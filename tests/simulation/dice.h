#ifndef FEDPRESS_TESTS_SIMULATION_DICE_H_
#define FEDPRESS_TESTS_SIMULATION_DICE_H_

#include <cstdint>
#include <random>

namespace fedpress {

// All the chance in one history. The standard fixes this engine's output, and not that of its
// distributions, so a seed means the same everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Next() { return engine_(); }
  int Below(size_t limit) { return static_cast<int>(engine_() % limit); }
  bool OneIn(size_t count) { return Below(count) == 0; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_DICE_H_
