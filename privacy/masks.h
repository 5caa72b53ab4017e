#ifndef FEDPRESS_PRIVACY_MASKS_H_
#define FEDPRESS_PRIVACY_MASKS_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "privacy/primitives.h"

namespace fedpress {

// A sum of pseudo-random streams, which is made one chunk at a time. Thread-safe once it is filled.
class Masks {
 public:
  // The chunk of an update that holds its tallies, and its sums in their wider ring.
  static constexpr uint64_t kTallyChunk = UINT64_MAX;

  // `context` is all that the cohort must agree on for the masks to cancel.
  explicit Masks(Octets context = {}) : context_(std::move(context)) {}

  // What one client adds so that revealing its pair masks shows nothing.
  void AddOwn(const Secret& seed);
  // What the client at `own` adds for its neighbour at `peer`, who subtracts it.
  void AddPair(const Secret& agreed, uint32_t own, uint32_t peer);

  void AddTo(uint64_t chunk, std::span<uint32_t> values) const { Apply(chunk, 1, values); }
  void SubtractFrom(uint64_t chunk, std::span<uint32_t> values) const {
    Apply(chunk, UINT32_MAX, values);
  }

 private:
  struct Stream {
    Secret key;
    uint32_t sign;
  };

  void Apply(uint64_t chunk, uint32_t sign, std::span<uint32_t> values) const;

  Octets context_;
  std::vector<Stream> streams_;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_MASKS_H_
