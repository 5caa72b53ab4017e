#include "client/session/residuals.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/errors.h"
#include "core/numeric.h"

namespace fedpress::internal {
namespace {

constexpr const char* kResidualFile = "residual";

}  // namespace

Status SubtractSent(const Codec& decoder, const Chunk& chunk, ByteView payload, DType dtype,
                    MutableBytes values) {
  thread_local Buffer sent;
  RETURN_IF_ERROR(DecodeChunk(decoder, chunk, payload, dtype, sent.Reset(values.size())));
  Subtract(dtype, values, sent.bytes());
  return {};
}

void Residuals::Load(const Manifest& manifest) {
  Forget();
  folder_.Load(kResidualFile, [this](StateReader& reader) {
    if (reader.format() == StateFormat::kWholeTensors) return RestoreFromFirstFormat(reader);
    v1::UploadHeader header;
    RETURN_IF_ERROR(ReadIndex(reader, header, tensors_));
    last_update_ = std::move(header);
    return Status();
  });

  // The first release saved a codec's state without the codec's name. The owners are saved at once,
  // since the next task may replace the manifest that names them.
  const auto has_no_owner = [](const TensorUpdate& tensor) {
    return tensor.state != CodecState{} && tensor.state_owner.empty();
  };
  if (manifest.empty() ||
      std::ranges::none_of(tensors_, has_no_owner, &TensorUpdates::value_type::second))
    return;
  Replace(manifest, last_update_, [&](uint32_t position, TensorUpdate& tensor) {
    if (has_no_owner(tensor)) tensor.state_owner = OwnerName(*manifest[position].upload);
  });
}

Status Residuals::RestoreFromFirstFormat(StateReader& reader) {
  const uint64_t update_id = reader.Number();
  TensorUpdates found;
  while (reader.has_more()) {
    TensorUpdate& tensor = found[reader.Text()];
    const std::string state = reader.Text();
    if (state.size() != tensor.state.size()) return DataLoss("a codec's state has another size");
    std::ranges::copy(AsBytes(state), tensor.state.begin());
    Buffer values;
    reader.Bytes(values);
    tensor.values = StoredTensor(std::move(values));
  }
  RETURN_IF_ERROR(reader.status());
  last_update_.set_update_id(update_id);
  tensors_ = std::move(found);
  return {};
}

bool Residuals::Has(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() && found->second.values.size() > 0;
}

CodecState Residuals::StateOf(const std::string& name, const CodecSpec& spec) const {
  const auto found = tensors_.find(name);
  const bool is_its_own = found != tensors_.end() && found->second.state_owner == OwnerName(spec);
  return is_its_own ? found->second.state : CodecState{};
}

// Null for zeros.
Result<ChunkReader> Residuals::ReaderOf(const TensorUpdate& tensor, const TensorType& type) const {
  if (tensor.values.size() != type.bytes()) return ChunkReader();
  ChunkReader read = [&tensor, type](uint32_t index) { return tensor.values.Read(type, index); };
  if (tensor.sent_as.empty()) return read;
  ASSIGN_OR_RETURN(const CodecSpec spec, ParseCodecSpec(tensor.sent_as, registry_));
  if (!spec.NeedsErrorFeedback()) return ChunkReader();
  if (!TensorEncoder::CanPlanChunkwise(spec)) return DataLoss("it has an unexpected codec");
  ASSIGN_OR_RETURN(TensorEncoder planned,
                   TensorEncoder::PlanChunkwise(spec, type, read, tensor.seed));
  const auto encoder = std::make_shared<TensorEncoder>(std::move(planned));
  return [=](uint32_t index) -> Result<ByteView> {
    ASSIGN_OR_RETURN(const ByteView payload, encoder->Encode(index));
    ASSIGN_OR_RETURN(const ByteView values, read(index));
    thread_local Buffer left_out;
    Copy(values, left_out.Reset(values.size()));
    RETURN_IF_ERROR(
        SubtractSent(*spec.codec, encoder->chunk(index), payload, type.dtype(), left_out.bytes()));
    return std::as_const(left_out).bytes();
  };
}

std::function<ByteView(uint32_t index)> Residuals::Open(const ManifestEntry& entry) {
  Result<ChunkReader> read =
      Has(entry.name) ? ReaderOf(tensors_.at(entry.name), entry.MasterType()) : ChunkReader();
  return [this, read = std::move(read)](uint32_t index) mutable -> ByteView {
    if (read.ok() && *read == nullptr) return {};
    const Result<ByteView> chunk = read.ok() ? (*read)(index) : read.status();
    if (chunk.ok()) return *chunk;
    read = ChunkReader();
    Forget();
    folder_.WarnOfDamage(folder_.PathOf(kResidualFile), chunk.status());
    return {};
  };
}

void Residuals::KeepUpdate(const std::string& file, const v1::UploadHeader& header,
                           TensorUpdates update) {
  tensors_ = std::move(update);
  for (auto& [name, tensor] : tensors_) tensor.values.FreeMemory();
  last_update_ = header;
  folder_.Rename(file, kResidualFile);
}

void Residuals::Replace(const Manifest& manifest, const v1::UploadHeader& header,
                        const std::function<void(uint32_t position, TensorUpdate&)>& make) {
  StateDraft draft = folder_.BeginSave(kResidualFile, StateFormat::kChunks);
  TensorUpdates made;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    const ManifestEntry& entry = manifest[position];
    if (!entry.IsUploaded() || entry.type.bytes() == 0) continue;
    TensorUpdate& tensor = made[entry.name] = std::move(tensors_[entry.name]);
    make(position, tensor);
    tensor.sent_as.clear();
    const TensorType type = entry.MasterType();
    if (tensor.values.size() != type.bytes() || !tensor.values.is_in_memory()) tensor.values = {};
    tensor.values.Save(type, draft.writer);
    tensor.values.FreeMemory();
  }
  tensors_ = std::move(made);
  last_update_ = header;
  WriteIndex(header, tensors_, draft.writer);
  folder_.FinishSave(draft);
}

}  // namespace fedpress::internal
