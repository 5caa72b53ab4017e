#ifndef FEDPRESS_SERVER_PUBLISHING_EXACT_MODEL_H_
#define FEDPRESS_SERVER_PUBLISHING_EXACT_MODEL_H_

#include <span>
#include <string>
#include <vector>

#include "compression/manifest.h"
#include "core/model_file.h"
#include "core/thread_pool.h"
#include "server/transfer/shared_model.h"

namespace fedpress {

// A stored model's tensors as an export has them, in their own dtypes, with their digests. It reads
// its file a chunk at a time, and holds no values. Immutable.
class ExactModel {
 public:
  // Hashes those of the job's tensors that `file` has. `tensors` must outlive this.
  static Result<ExactModel> Of(const MappedModel& file, std::span<const TensorSlot> tensors,
                               ThreadPool& pool);

  // By position. A tensor that the file lacks has zeros.
  std::string_view digest(uint32_t position) const;
  uint64_t id(uint32_t position) const;

  // A tensor's chunk records, which may build on its values in `base` if that is not null. Large
  // ones are in an unnamed file in `folder`.
  Result<Mapping> Encode(uint32_t position, const ExactModel* base, const Path& folder,
                         ThreadPool& pool) const;

 private:
  ExactModel(const MappedModel& file, std::span<const TensorSlot> tensors);

  ByteView ValuesOf(uint32_t position, const Chunk& chunk, Buffer& memory) const;
  void GiveBackPages(uint32_t position) const;

  SharedModel values_;
  std::span<const TensorSlot> tensors_;
  std::string digests_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_EXACT_MODEL_H_
