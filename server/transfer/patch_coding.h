// Between a change to the patched tensors and its chunk records.

#ifndef FEDPRESS_SERVER_TRANSFER_PATCH_CODING_H_
#define FEDPRESS_SERVER_TRANSFER_PATCH_CODING_H_

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "compression/chunking.h"
#include "core/file.h"
#include "core/thread_pool.h"

namespace fedpress {

struct PatchedTensor {
  uint32_t position;
  std::string name;
  TensorType type;  // In master precision.
  SharedSpec spec;
};

struct EncodedPatch {
  std::vector<Mapping> records;  // For each of the tensors.

  // These are of the tensors in `lowrank`.
  double sent_share = 1;
  double squared_norm = 0;  // Of the change.
  double squared_error = 0;
};

struct PatchEncoder {
  // Gives the change to the tensor with this index, in `memory` if it is nowhere else.
  using Change = std::function<Result<ByteView>(size_t index, Buffer& memory)>;

  // `budgets` multiplies the bits of `lowrank`. The states are by name; absent ones are zeros.
  Result<EncodedPatch> Encode(const Change& change, double budgets, uint64_t seed,
                              std::map<std::string, CodecState>& states) const;

  std::vector<PatchedTensor> tensors;
  Path scratch_folder;
  ThreadPool& pool;
};

// Calls visit(chunk, values) for each chunk of one tensor's records, with the values that clients
// add, in master precision.
Status ForEachPatchChunk(const PatchedTensor& tensor, ByteView records,
                         const std::function<Status(const Chunk&, MutableBytes)>& visit);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_PATCH_CODING_H_
