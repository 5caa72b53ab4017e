#include "privacy/masks.h"

#include "privacy/exact_sums.h"

namespace fedpress {

void Masks::AddOwn(const Secret& seed) {
  streams_.push_back({Derive(seed, "own mask", AsBytes(context_)), 1});
}

void Masks::AddPair(const Secret& agreed, uint32_t own, uint32_t peer) {
  streams_.push_back({Derive(agreed, "pair mask", AsBytes(context_)), own < peer ? 1 : UINT32_MAX});
}

void Masks::Apply(uint64_t chunk, uint32_t sign, std::span<uint32_t> values) const {
  thread_local Buffer memory;
  const std::span<uint32_t> mask = memory.ResetAs<uint32_t>(values.size());
  for (const Stream& stream : streams_) {
    FillWithKeyStream(stream.key, chunk, memory.bytes());
    if (chunk == kTallyChunk) {
      AddTallies(values, mask, /*subtracts=*/sign * stream.sign != 1);
    } else if (sign * stream.sign == 1) {
      for (size_t i = 0; i < values.size(); ++i) values[i] += mask[i];
    } else {
      for (size_t i = 0; i < values.size(); ++i) values[i] -= mask[i];
    }
  }
  Wipe(memory.bytes());
}

}  // namespace fedpress
