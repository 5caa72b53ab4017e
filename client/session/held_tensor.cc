#include "client/session/held_tensor.h"

#include <algorithm>
#include <utility>

#include "compression/chunking.h"
#include "compression/codecs/built_in.h"
#include "core/errors.h"

namespace fedpress::internal {

void HeldTensor::ChooseStorage(const ChunkRecord& first, bool is_in_folder) {
  const bool is_small_quant = first.codec == IdOf(schema::CompressType::QUANT) &&
                              first.payload.size() < ChunkAt(master_, 0).decoded_bytes();
  if ((is_in_folder || is_small_quant) && !entry_.patch) {
    values_ = Buffer();
    encoded_.resize(ChunkCount(master_));
  } else {
    encoded_.clear();
    values_.Reset(master_.bytes());
  }
  chunks_taken_ = 0;
}

Status HeldTensor::TakeValues(const ChunkRecord& record, const std::optional<FieldPlace>& place) {
  if (record.index == 0) ChooseStorage(record, place.has_value());
  if (record.index != chunks_taken_++ || record.index >= ChunkCount(master_))
    return DataLoss("a chunk is out of place");
  const CodecSpec& spec = entry_.DownloadSpec(record.codec);
  const Chunk chunk = CodedChunkAt(entry_.type, record.index, spec.info);
  if (!encoded_.empty()) {
    EncodedChunk& kept = encoded_[record.index];
    kept.codec = record.codec;
    kept.record = place.value_or(FieldPlace());
    if (place) {
      kept.payload = Buffer();
    } else {
      Copy(record.payload, kept.payload.Reset(record.payload.size()));
    }
    // Validate refuses infinity, which a lossless codec may well carry.
    return spec.info.lossless ? Status() : spec.codec->Validate(chunk, record.payload);
  }
  return DecodeChunk(*spec.codec, chunk, record.payload, master_.dtype(),
                     Slice(values_.bytes(), master_.dtype(), chunk));
}

Status HeldTensor::TakePatch(const ChunkRecord& record, Prelude& prelude) {
  const CodecSpec& spec = *entry_.patch;
  const Chunk chunk = CodedChunkAt(master_, record.index, spec.info);
  ASSIGN_OR_RETURN(const Codec* decoder, prelude.Next(spec, chunk, record.payload));
  return ApplyPatchChunk(*decoder, chunk, record.payload, master_.dtype(),
                         Slice(values_.bytes(), master_.dtype(), chunk));
}

void HeldTensor::Adopt(ByteView values) {
  Convert(entry_.type.dtype(), values, master_.dtype(), values_.Reset(master_.bytes()));
}

Result<ByteView> HeldTensor::ValuesOf(uint32_t index, MutableBytes room) const {
  const Chunk chunk = ChunkAt(master_, index);
  if (encoded_.empty()) return Slice(values_.bytes(), chunk.dtype, chunk);
  const EncodedChunk& kept = encoded_[index];
  ByteView payload = kept.payload.bytes();
  if (kept.record.file != nullptr) {
    thread_local Buffer field;
    RETURN_IF_ERROR(kept.record.Read(kMaxFrameBytes, field));
    ByteView record = field.bytes();
    ASSIGN_OR_RETURN(const ChunkRecord taken, TakeRecord(record));
    payload = taken.payload;
  }
  const CodecSpec& spec = entry_.DownloadSpec(kept.codec);
  thread_local Buffer decoded;
  if (room.empty()) room = decoded.Reset(chunk.decoded_bytes());
  RETURN_IF_ERROR(DecodeChunk(*spec.codec, CodedChunkAt(entry_.type, index, spec.info), payload,
                              chunk.dtype, room));
  return ByteView(room);
}

Result<ByteView> HeldTensor::ValuesWith(ByteView head_start, uint32_t index) const {
  if (head_start.empty()) return ValuesOf(index);
  thread_local Buffer sum;
  Copy(head_start, sum.Reset(head_start.size()));
  ASSIGN_OR_RETURN(const ByteView values, ValuesOf(index));
  Add(master_.dtype(), sum.bytes(), values);
  return std::as_const(sum).bytes();
}

Status HeldTensor::Verify() const {
  for (uint32_t index = 0; index < encoded_.size(); ++index)
    RETURN_IF_ERROR(ValuesOf(index).status());
  return {};
}

uint64_t HeldTensor::SavedBytes() const {
  if (encoded_.empty() || encoded_[0].record.file != nullptr) return 0;
  uint64_t held = 0;
  for (const EncodedChunk& chunk : encoded_) held += chunk.payload.size();
  return master_.bytes() - std::min(held, master_.bytes());
}

Status HeldTensor::HandOver(Tensor& tensor, const HeadStart& head_start) {
  const DType dtype = tensor.type().dtype();
  for (uint32_t index = 0; index < ChunkCount(master_); ++index) {
    const MutableBytes target = Slice(tensor.bytes(), dtype, ChunkAt(master_, index));
    const ByteView ahead = head_start ? head_start(index) : ByteView();
    // A plug-in may rely on memory that is aligned as an allocation is.
    const bool is_aligned = reinterpret_cast<uintptr_t>(target.data()) % alignof(max_align_t) == 0;
    const bool decodes_in_place = ahead.empty() && dtype == master_.dtype() && is_aligned;
    ASSIGN_OR_RETURN(const ByteView values,
                     decodes_in_place ? ValuesOf(index, target) : ValuesWith(ahead, index));
    if (values.data() != target.data()) Convert(master_.dtype(), values, dtype, target);
  }
  handed_as_.push_back(static_cast<char>(dtype));
  return {};
}

Result<ByteView> HeldTensor::Handed(DType app_dtype, uint32_t index, ByteView head_start) const {
  const bool had_its_own = handed_as_.find(static_cast<char>(app_dtype)) != std::string::npos;
  const DType handed = had_its_own ? app_dtype : static_cast<DType>(handed_as_.back());
  const Chunk chunk = ChunkAt(master_, index);
  ASSIGN_OR_RETURN(const ByteView values, ValuesWith(head_start, index));
  if (SizeOf(handed) >= SizeOf(chunk.dtype)) return values;
  thread_local Buffer rounded;
  thread_local Buffer widened;
  Convert(chunk.dtype, values, handed, rounded.Reset(chunk.count * SizeOf(handed)));
  Convert(handed, rounded.bytes(), chunk.dtype, widened.Reset(values.size()));
  return std::as_const(widened).bytes();
}

void HeldTensor::SaveValues(StateWriter& writer) const {
  if (entry_.patch) writer.Bytes(values_.bytes());
}

Status HeldTensor::RestoreValues(StateReader& reader) {
  if (entry_.patch) reader.Bytes(values_);
  const bool is_whole = entry_.patch ? values_.size() == master_.bytes()
                                     : !entry_.IsUploaded() || chunks_taken_ == ChunkCount(master_);
  return is_whole ? Status() : DataLoss("it has another size");
}

// A field of values; or an empty one, and then the codec and the payload of each chunk.
Status HeldTensor::RestoreFromFirstFormat(StateReader& reader) {
  reader.Bytes(values_);
  if (values_.size() == (entry_.IsUploaded() ? master_.bytes() : 0)) return {};
  if (!values_.empty() || entry_.patch) return DataLoss("it has another size");
  Buffer payload;
  for (uint32_t index = 0; index < ChunkCount(master_); ++index) {
    const auto codec = static_cast<CodecId>(reader.Number());
    reader.Bytes(payload);
    RETURN_IF_ERROR(TakeValues({0, index, codec, payload.bytes()}, std::nullopt));
  }
  return {};
}

}  // namespace fedpress::internal
