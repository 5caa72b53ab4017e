#include "server/transfer/patch_coding.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "compression/codecs/low_rank.h"
#include "compression/frame.h"
#include "compression/low_rank/budget.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {
namespace {

Result<Mapping> RecordsOf(const PatchedTensor& tensor, const ChunkReader& payload_of,
                          const Path& scratch_folder) {
  SpillingBuffer records(scratch_folder);
  for (uint32_t index = 0; index < ChunkCount(tensor.type); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, payload_of(index));
    RETURN_IF_ERROR(
        records.Append(SerializeRecord({tensor.position, index, tensor.spec->info.id, payload})));
  }
  return records.Finish();
}

}  // namespace

Result<EncodedPatch> PatchEncoder::Encode(const Change& change, double budgets, uint64_t seed,
                                          std::map<std::string, CodecState>& states) const {
  low_rank::Budgets shared;
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    const PatchedTensor& tensor = tensors[i];
    states.try_emplace(tensor.name);
    if (!IsLowRank(*tensor.spec) || tensor.type.bytes() == 0) continue;
    shared.Add(i, budgets * BudgetBitsOf(*tensor.spec),
               {tensor.name, tensor.type, Hash64(tensor.name, seed),
                [&change, i](Buffer& memory) { return change(i, memory); }});
  }
  ASSIGN_OR_RETURN(const low_rank::CodedMessage message,
                   shared.Encode(std::bind_front(&ThreadPool::ParallelFor, &pool)));

  const auto encode = [&](uint32_t i) -> Result<Mapping> {
    const PatchedTensor& tensor = tensors[i];
    if (const auto found = message.payloads.find(i); found != message.payloads.end()) {
      return RecordsOf(
          tensor, [&](uint32_t index) { return AsBytes(found->second[index]); }, scratch_folder);
    }
    Buffer memory;
    ASSIGN_OR_RETURN(const ByteView values, change(i, memory));
    ASSIGN_OR_RETURN(
        const TensorEncoder encoder,
        TensorEncoder::Plan(*tensor.spec, {tensor.type, tensor.type.dtype(), values,
                                           Hash64(tensor.name, seed), &states.at(tensor.name)}));
    return RecordsOf(tensor, [&](uint32_t index) { return encoder.Encode(index); }, scratch_folder);
  };
  EncodedPatch patch{std::vector<Mapping>(tensors.size()), message.sent_share(),
                     message.squared_norm, message.squared_error};
  RETURN_IF_ERROR(pool.ParallelFor(tensors.size(), [&](size_t i) -> Status {
    ASSIGN_OR_RETURN(patch.records[i], Within(encode(static_cast<uint32_t>(i)), "tensor {}",
                                              Quoted(tensors[i].name)));
    return {};
  }));
  std::erase_if(states, [](const auto& entry) { return entry.second == CodecState{}; });
  return patch;
}

Status ForEachPatchChunk(const PatchedTensor& tensor, ByteView records,
                         const std::function<Status(const Chunk&, MutableBytes)>& visit) {
  const DType dtype = tensor.type.dtype();
  Prelude prelude;
  Buffer values;
  for (uint32_t index = 0; !records.empty(); ++index) {
    const ByteView payload = TakeTrustedRecord(records).payload;
    const Chunk chunk = CodedChunkAt(tensor.type, index, tensor.spec->info);
    ASSIGN_OR_RETURN(const Codec* decoder, prelude.Next(*tensor.spec, chunk, payload));
    RETURN_IF_ERROR(
        DecodeChunk(*decoder, chunk, payload, dtype, values.Reset(chunk.count * SizeOf(dtype))));
    RETURN_IF_ERROR(visit(chunk, values.bytes()));
  }
  return {};
}

}  // namespace fedpress
