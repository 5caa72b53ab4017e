#include "server/relay/root_models.h"

#include <utility>

#include "compression/exact_chunk.h"
#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {

uint64_t RootModels::generation() const {
  const std::shared_ptr<const OpenRound> round = current_.Get();
  return Hash64(round->version, static_cast<uint64_t>(round->kind));
}

Result<SharedCatalogue> RootModels::ReadCatalogue(const SharedCatalogue& held) {
  schema::CatalogueRequestT request;
  request.held_issued_ms = held != nullptr ? held->issued_ms : 0;
  ASSIGN_OR_RETURN(const std::string body,
                   Within(root_.Call(RelayCall::kCatalogue, Serialized(request), stop_.get_token()),
                          "the relay's root"));
  if (body.empty() && held != nullptr) return held;
  ASSIGN_OR_RETURN(Catalogue catalogue, Parsed<Catalogue>(AsBytes(body)));
  if (catalogue.tensor_ids.size() % store_.job().tensors.size() != 0)
    return DataLoss("the root has published a model of another job");
  return std::make_shared<const Catalogue>(std::move(catalogue));
}

Result<Mapping> RootModels::ReadRecords(const WantedTensor& tensor) {
  schema::TensorRequestT request;
  request.position = tensor.position;
  request.id = tensor.id;
  request.base = tensor.base;
  SpillingBuffer buffer(store_.epoch_folder());
  for (bool has_more = true; has_more; request.offset += kTensorPartBytes) {
    ASSIGN_OR_RETURN(const std::string part,
                     root_.Call(RelayCall::kTensor, Serialized(request), stop_.get_token()));
    RETURN_IF_ERROR(buffer.Append(AsBytes(part)));
    has_more = part.size() == kTensorPartBytes;
  }
  // From here on they are cut into frames and counted without a check.
  ASSIGN_OR_RETURN(Mapping records, buffer.Finish());
  for (ByteView rest = records.bytes; !rest.empty();) {
    const size_t before = rest.size();
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(rest));
    if (!IsExactCodec(record.codec) || before - rest.size() > kMaxFrameBytes)
      return DataLoss("the root has sent a chunk that no published model has");
  }
  return records;
}

}  // namespace fedpress
