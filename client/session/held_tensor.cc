#include "client/session/held_tensor.h"

#include <algorithm>
#include <tuple>

#include "compression/chunking.h"
#include "compression/codecs/built_in.h"
#include "core/errors.h"

namespace fedpress::internal {

void HeldTensor::ChooseStorage(const ChunkRecord& first) {
  const bool is_small_quant = first.codec == IdOf(schema::CompressType::QUANT) &&
                              first.payload.size() < ChunkAt(master_, 0).decoded_bytes();
  if (is_small_quant && !entry_.patch) {
    values_ = Buffer();
    encoded_.resize(ChunkCount(master_));
  } else {
    encoded_.clear();
    values_.Reset(master_.bytes());
  }
}

Status HeldTensor::TakeValues(const ChunkRecord& record) {
  if (record.index == 0) ChooseStorage(record);
  if (!encoded_.empty()) {
    encoded_[record.index].codec = record.codec;
    Copy(record.payload, encoded_[record.index].payload.Reset(record.payload.size()));
    return Validate(record.index);
  }
  const CodecSpec& spec = entry_.DownloadSpec(record.codec);
  const Chunk chunk = CodedChunkAt(entry_.type, record.index, spec.info);
  return DecodeChunk(*spec.codec, chunk, record.payload, master_.dtype(),
                     Slice(values_.bytes(), master_.dtype(), chunk));
}

Status HeldTensor::TakePatch(const ChunkRecord& record) {
  const CodecSpec& spec = *entry_.patch;
  const Chunk chunk = CodedChunkAt(master_, record.index, spec.info);
  return ApplyPatchChunk(*spec.codec, chunk, record.payload, master_.dtype(),
                         Slice(values_.bytes(), master_.dtype(), chunk));
}

Status HeldTensor::Validate(uint32_t index) const {
  const CodecSpec& spec = entry_.DownloadSpec(encoded_[index].codec);
  return spec.codec->Validate(CodedChunkAt(entry_.type, index, spec.info),
                              encoded_[index].payload.bytes());
}

ByteView HeldTensor::ValuesOf(uint32_t index) const {
  const Chunk chunk = ChunkAt(master_, index);
  if (encoded_.empty()) return Slice(values_.bytes(), chunk.dtype, chunk);
  const CodecSpec& spec = entry_.DownloadSpec(encoded_[index].codec);
  thread_local Buffer decoded;
  // This cannot fail, since the chunk has passed Validate.
  std::ignore = DecodeChunk(*spec.codec, CodedChunkAt(entry_.type, index, spec.info),
                            encoded_[index].payload.bytes(), chunk.dtype,
                            decoded.Reset(chunk.decoded_bytes()));
  return decoded.bytes();
}

uint64_t HeldTensor::SavedBytes() const {
  if (encoded_.empty()) return 0;
  uint64_t held = 0;
  for (const EncodedChunk& chunk : encoded_) held += chunk.payload.size();
  return master_.bytes() - std::min(held, master_.bytes());
}

void HeldTensor::HandOver(Tensor& tensor) {
  const DType dtype = tensor.type().dtype();
  handed_as_.push_back(static_cast<char>(dtype));
  for (uint32_t index = 0; index < ChunkCount(master_); ++index) {
    Convert(master_.dtype(), ValuesOf(index), dtype,
            Slice(tensor.bytes(), dtype, ChunkAt(master_, index)));
  }
}

ByteView HeldTensor::Handed(DType app_dtype, uint32_t index) const {
  const bool had_its_own = handed_as_.find(static_cast<char>(app_dtype)) != std::string::npos;
  const DType handed = had_its_own ? app_dtype : static_cast<DType>(handed_as_.back());
  const Chunk chunk = ChunkAt(master_, index);
  const ByteView values = ValuesOf(index);
  if (SizeOf(handed) >= SizeOf(chunk.dtype)) return values;
  thread_local Buffer rounded;
  thread_local Buffer widened;
  Convert(chunk.dtype, values, handed, rounded.Reset(chunk.count * SizeOf(handed)));
  Convert(handed, rounded.bytes(), chunk.dtype, widened.Reset(values.size()));
  return widened.bytes();
}

// A field of values; or an empty one, and then the codec and the payload of each chunk.
void HeldTensor::SaveValues(StateWriter& writer) const {
  writer.Bytes(values_.bytes());
  for (const EncodedChunk& chunk : encoded_) {
    writer.Number(chunk.codec);
    writer.Bytes(chunk.payload.bytes());
  }
}

Status HeldTensor::RestoreValues(StateReader& reader) {
  reader.Bytes(values_);
  if (values_.size() == (entry_.IsUploaded() ? master_.bytes() : 0)) return {};
  if (!values_.empty() || entry_.patch) return DataLoss("it has another size");
  while (encoded_.size() < ChunkCount(master_)) {
    EncodedChunk& chunk = encoded_.emplace_back();
    chunk.codec = static_cast<CodecId>(reader.Number());
    reader.Bytes(chunk.payload);
    RETURN_IF_ERROR(Validate(static_cast<uint32_t>(encoded_.size() - 1)));
  }
  return {};
}

}  // namespace fedpress::internal
