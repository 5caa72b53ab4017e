#include "server/transfer/frame_stream.h"

#include "compression/frame.h"

namespace fedpress {

void FrameStream::Add(Mapping records, bool stands_alone) {
  bytes_left_ += records.bytes.size();
  if (!records.bytes.empty()) runs_.push_back({std::move(records), stands_alone});
}

uint64_t FrameStream::Skip(uint64_t chunks) {
  uint64_t left = chunks;
  while (left > 0 && !runs_.empty()) {
    const ByteView run = runs_.front().bytes;
    Consume(run.size() - SkipRecords(run, left).size());
  }
  return chunks - left;
}

std::vector<Mapping> FrameStream::NextFrame() {
  std::vector<Mapping> parts;
  size_t room = kMaxFrameBytes;
  const bool stands_alone = next_stands_alone();
  while (!runs_.empty() && (parts.empty() || !(stands_alone || next_stands_alone()))) {
    const ByteView part = WholeRecordsWithin(runs_.front().bytes, room);
    if (part.empty()) break;
    parts.push_back({part, runs_.front().owner});
    room -= part.size();
    Consume(part.size());
  }
  return parts;
}

void FrameStream::Consume(size_t bytes) {
  bytes_left_ -= bytes;
  ByteView& run = runs_.front().bytes;
  run = run.subspan(bytes);
  if (run.empty()) runs_.pop_front();
}

}  // namespace fedpress
