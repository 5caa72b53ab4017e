#include "server/transfer/frame_stream.h"

#include "compression/frame.h"

namespace fedpress {

void FrameStream::Add(Mapping records) {
  bytes_left_ += records.bytes.size();
  if (!records.bytes.empty()) runs_.push_back(std::move(records));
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
  std::vector<Mapping> pieces;
  size_t room = kMaxFrameBytes;
  while (!runs_.empty()) {
    const ByteView piece = WholeRecordsWithin(runs_.front().bytes, room);
    if (piece.empty()) break;
    pieces.push_back({piece, runs_.front().owner});
    room -= piece.size();
    Consume(piece.size());
  }
  return pieces;
}

void FrameStream::Consume(size_t bytes) {
  bytes_left_ -= bytes;
  ByteView& run = runs_.front().bytes;
  run = run.subspan(bytes);
  if (run.empty()) runs_.pop_front();
}

}  // namespace fedpress
