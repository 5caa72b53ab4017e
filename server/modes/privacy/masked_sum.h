#ifndef FEDPRESS_SERVER_MODES_PRIVACY_MASKED_SUM_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_MASKED_SUM_H_

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/thread_pool.h"
#include "privacy/rotation.h"
#include "privacy/secure_server.h"
#include "server/aggregation/cohort.h"
#include "server/modes/privacy/central_noise.h"

namespace fedpress {

// The weighted sum of a secure round's updates, with the server's noise.
//
// The noise goes into the ring, before anything is decoded. Nobody can check a client's codes, so
// one could move a sum to where the ring wraps, and noise that came later would not hide on which
// side the others' codes had put it.
class MaskedSum {
 public:
  // `secure` is DONE. `noise` is null if the server adds none. All must outlive this.
  MaskedSum(const SecureServer& secure, std::span<const TensorSlot> tensors,
            const CentralNoise* noise);

  double Votes() const;
  Result<Model> Sums(std::span<const TensorSlot> tensors) const;  // Of those with the role kSum.

  // Calls `use` with runs of `pieces`, which are all of the cohort's. Meanwhile any thread may
  // Read the pieces of that run.
  Status ForEachRun(std::span<const Piece> pieces, ThreadPool& pool,
                    const std::function<Status(std::span<const Piece>)>& use);
  Status Read(const Piece& piece, std::span<double> sum) const;

 private:
  double WorthOf(const Piece& piece) const;
  bool HasNoiseInRing() const { return noise_ != nullptr && secure_.has_room_for_noise(); }
  Status DecodeBlock(size_t number, std::span<const Piece> run, ThreadPool& pool);
  std::span<double> PartOfBlock(const Piece& piece);
  // Replaces the piece's noise, if there is any in the ring, with its noisy sum in codes.
  Status Decode(const Piece& piece, std::span<double> values) const;

  const SecureServer& secure_;
  const Grid grid_;
  const CentralNoise* const noise_;
  std::map<const TensorSlot*, size_t> numbers_;
  std::optional<Rotation> rotation_;
  std::vector<double> block_;  // Of the rotation: the present run, turned back.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_MASKED_SUM_H_
