// Frames: runs of checksummed chunk records (schema/chunk.fbs), on the wire and on disk.

#ifndef FEDPRESS_COMPRESSION_FRAME_H_
#define FEDPRESS_COMPRESSION_FRAME_H_

#include <cstdint>

#include "core/bytes.h"
#include "fedpress/codec.h"

namespace fedpress {

inline constexpr size_t kMaxFrameBytes = 1 << 20;

// What a record adds to its payload, at most, padding included.
inline constexpr size_t kMostFramingBytes = 67;

struct ChunkRecord {
  uint32_t tensor = 0;  // Its position in the manifest.
  uint32_t index = 0;
  CodecId codec = 0;
  ByteView payload;
  uint64_t checksum = 0;  // Only in a record that was taken from bytes.
};

// The record's bytes, valid until this thread's next call.
ByteView SerializeRecord(const ChunkRecord& record);

// Takes the first record off `frame`, which must be 8-aligned, after checking its structure and
// checksum. The payload points into the frame.
Result<ChunkRecord> TakeRecord(ByteView& frame);

// The same without any check, for bytes that SerializeRecord made or TakeRecord has passed.
ChunkRecord TakeTrustedRecord(ByteView& records);

// The longest start of `records` that is whole records and at most `limit` bytes. For bytes that
// SerializeRecord made; nothing is verified.
ByteView WholeRecordsWithin(ByteView records, size_t limit);

// `records` without its first `count` records, which is reduced by as many as were dropped.
ByteView SkipRecords(ByteView records, uint64_t& count);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_FRAME_H_
