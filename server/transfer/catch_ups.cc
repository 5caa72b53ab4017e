#include "server/transfer/catch_ups.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {
namespace {

constexpr size_t kFewestMissed = 3;
constexpr double kMostLeftOut = 0.05;  // Of the squared norm of what has been missed.
constexpr double kRoundsOfDrift = 8;   // In squared norms of a recent patch.
constexpr size_t kRecentPatches = 4;
constexpr double kMostBits = 4;  // Beyond which a whole model is hardly larger.

}  // namespace

CatchUps::CatchUps(const Edition& edition, const PatchEncoder& encoder, uint32_t round,
                   uint64_t seed)
    : edition_(edition), encoder_(encoder), round_(round), seed_(seed) {
  for (const PatchedTensor& tensor : encoder.tensors) {
    if (IsLowRank(*tensor.spec)) bits_ = std::max(bits_, BudgetBitsOf(*tensor.spec));
  }
  const Patches recent =
      Patches(edition.patches).last(std::min(kRecentPatches, edition.patches.size()));
  for (const auto& patch : recent)
    most_drift_ += kRoundsOfDrift * patch->stored.squared_norm.value_or(0) /
                   static_cast<double>(recent.size());
}

bool CatchUps::CanHelp(size_t missed) const { return bits_ > 0 && missed >= kFewestMissed; }

bool CatchUps::IsReady(size_t missed) const {
  const MutexLock lock(mutex_);
  return !CanHelp(missed) || made_.contains(missed);
}

Result<std::shared_ptr<const Patch>> CatchUps::For(size_t missed) {
  if (!CanHelp(missed)) return nullptr;
  if (!IsReady(missed)) {
    const MutexLock making(making_mutex_);
    if (!IsReady(missed)) {
      ASSIGN_OR_RETURN(std::shared_ptr<const Patch> patch, Make(missed));
      const MutexLock lock(mutex_);
      made_[missed] = std::move(patch);
    }
  }
  const MutexLock lock(mutex_);
  return made_.at(missed);
}

// What n rounds have changed takes about half the square root of n budgets. If too much is left out
// then, it tries more; at best, the error falls with the square of the size.
Result<std::shared_ptr<const Patch>> CatchUps::Make(size_t missed) const {
  const bool is_from_first = missed == kFromFirstModel;
  ASSIGN_OR_RETURN(const std::vector<Mapping> sums,
                   SumOf(Patches(edition_.patches).last(is_from_first ? 0 : missed)));
  const auto change = [&](size_t i, Buffer& memory) -> Result<ByteView> {
    if (!is_from_first) return sums[i].bytes;
    const PatchedTensor& tensor = encoder_.tensors[i];
    Difference(tensor.type.dtype(), edition_.values.At(tensor.name).bytes,
               edition_.first_model.value().At(tensor.name).bytes, {},
               memory.Reset(tensor.type.bytes()));
    return std::as_const(memory).bytes();
  };
  const double rounds = is_from_first ? round_ : static_cast<double>(missed);
  const double most =
      std::max(1.0, std::min(kMostBits / bits_, is_from_first ? HUGE_VAL : 0.7 * rounds));
  for (double budgets = std::max(1.0, std::sqrt(rounds) / 2); budgets <= most;) {
    std::map<std::string, CodecState> no_states;
    ASSIGN_OR_RETURN(EncodedPatch encoded, encoder_.Encode(change, budgets, seed_, no_states));
    const double allowed = std::min(kMostLeftOut * encoded.squared_norm, most_drift_ / 2);
    if (encoded.squared_error > allowed) {
      budgets *= std::max(1.6, std::sqrt(encoded.squared_error / allowed));
      continue;
    }
    Patch patch{.records = std::vector<Mapping>(encoder_.tensors.back().position + 1),
                .drift = encoded.squared_error};
    for (size_t i = 0; i < encoded.records.size(); ++i)
      patch.records[encoder_.tensors[i].position] = std::move(encoded.records[i]);
    return std::make_shared<const Patch>(std::move(patch));
  }
  return nullptr;
}

// The values of each patched tensor; none if there are no patches.
Result<std::vector<Mapping>> CatchUps::SumOf(Patches patches) const {
  std::vector<Mapping> sums(patches.empty() ? 0 : encoder_.tensors.size());
  RETURN_IF_ERROR(encoder_.pool.ParallelFor(sums.size(), [&](size_t i) -> Status {
    const PatchedTensor& tensor = encoder_.tensors[i];
    const DType dtype = tensor.type.dtype();
    std::vector<std::byte> sum(tensor.type.bytes());
    for (const auto& patch : patches) {
      RETURN_IF_ERROR(ForEachPatchChunk(tensor, patch->records[tensor.position].bytes,
                                        [&](const Chunk& chunk, ByteView values) {
                                          Add(dtype, Slice(std::span(sum), dtype, chunk), values);
                                          return Status();
                                        }));
    }
    SpillingBuffer stored(encoder_.scratch_folder);
    RETURN_IF_ERROR(stored.Append(sum));
    ASSIGN_OR_RETURN(sums[i], stored.Finish());
    return {};
  }));
  return sums;
}

}  // namespace fedpress
