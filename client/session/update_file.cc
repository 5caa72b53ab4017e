#include "client/session/update_file.h"

#include "core/errors.h"

namespace fedpress::internal {
namespace {

struct IndexEntry {
  uint64_t offset;
  uint64_t size;
  uint64_t seed;
  CodecState state;
};

}  // namespace

std::string OwnerName(const CodecSpec& spec) {
  return fmt::format("{} {}", spec.info.id, spec.info.name);
}

void WriteIndex(const v1::UploadHeader& header, const TensorUpdates& tensors, StateWriter& writer) {
  if (!writer.status().ok()) return;
  writer.Bytes({});
  writer.Text(header.SerializeAsString());
  writer.Number(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    writer.Text(name);
    writer.Bytes(BytesOf(
        IndexEntry{tensor.values.offset(), tensor.values.size(), tensor.seed, tensor.state}));
    writer.Text(tensor.sent_as);
    writer.Text(tensor.state_owner);
  }
}

Status ReadIndex(StateReader& reader, v1::UploadHeader& header, TensorUpdates& tensors) {
  Buffer field;
  do {
    reader.Bytes(field);
  } while (!field.empty());
  if (!header.ParseFromString(reader.Text())) return DataLoss("it holds no update");
  TensorUpdates found;
  for (uint64_t left = reader.Number(); left > 0; --left) {
    TensorUpdate& tensor = found[reader.Text()];
    reader.Bytes(field);
    if (field.size() != sizeof(IndexEntry)) return DataLoss("its index is malformed");
    const auto entry = Load<IndexEntry>(field.bytes());
    tensor.values = StoredTensor({reader.next().file, entry.offset}, entry.size);
    tensor.seed = entry.seed;
    tensor.state = entry.state;
    tensor.sent_as = reader.Text();
    tensor.state_owner = reader.Text();
  }
  RETURN_IF_ERROR(reader.status());
  tensors = std::move(found);
  return {};
}

}  // namespace fedpress::internal
