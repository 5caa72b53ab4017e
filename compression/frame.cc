#include "compression/frame.h"

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/hash.h"
#include "schema/chunk_generated.h"

namespace fedpress {
namespace {

uint64_t Checksum(const ChunkRecord& record) {
  return Hash64(record.payload, record.tensor + (uint64_t{record.index} << 32) +
                                    record.codec * uint64_t{0x9e3779b97f4a7c15});
}

size_t RecordSizeAt(ByteView records, size_t offset) {
  return sizeof(uint32_t) + Load<uint32_t>(records, offset);
}

}  // namespace

ByteView SerializeRecord(const ChunkRecord& record) {
  thread_local flatbuffers::FlatBufferBuilder builder;
  builder.Clear();
  builder.TrackMinAlign(8);
  const auto payload =
      builder.CreateVector(As<uint8_t>(record.payload).data(), record.payload.size());
  builder.FinishSizePrefixed(schema::CreateEncodedChunk(
      builder, record.tensor, record.index, static_cast<schema::CompressType>(record.codec),
      Checksum(record), payload));
  return FinishedBytes(builder);
}

ChunkRecord TakeTrustedRecord(ByteView& records) {
  const auto* chunk = flatbuffers::GetSizePrefixedRoot<schema::EncodedChunk>(records.data());
  records = records.subspan(RecordSizeAt(records, 0));
  return {.tensor = chunk->tensor(),
          .index = chunk->index(),
          .codec = static_cast<CodecId>(chunk->codec()),
          .payload = std::as_bytes(std::span(chunk->payload()->data(), chunk->payload()->size())),
          .checksum = chunk->checksum()};
}

Result<ChunkRecord> TakeRecord(ByteView& frame) {
  const size_t size = frame.size() < sizeof(uint32_t) ? 0 : RecordSizeAt(frame, 0);
  if (size == 0 || size > frame.size()) return DataLoss("a frame ends in the middle of a chunk");
  const auto* chunk =
      VerifiedRoot<schema::EncodedChunk>(frame.first(size), {.size_prefixed = true});
  if (chunk == nullptr || size % 8 != 0) return DataLoss("a chunk is not a valid FlatBuffer");
  ByteView rest = frame;
  const ChunkRecord record = TakeTrustedRecord(rest);
  if (Checksum(record) != chunk->checksum()) return DataLoss("a chunk fails its checksum");
  frame = rest;
  return record;
}

ByteView WholeRecordsWithin(ByteView records, size_t limit) {
  if (records.size() <= limit) return records;
  size_t size = 0;
  while (size + RecordSizeAt(records, size) <= limit) size += RecordSizeAt(records, size);
  return records.first(size);
}

ByteView SkipRecords(ByteView records, uint64_t& count) {
  for (; count > 0 && !records.empty(); --count)
    records = records.subspan(RecordSizeAt(records, 0));
  return records;
}

}  // namespace fedpress
