#include "server/api/download.h"

namespace fedpress {

std::vector<Mapping> Download::NextFrame() {
  const uint64_t before = plan.frames.bytes_left();
  std::vector<Mapping> parts = plan.frames.NextFrame();
  telemetry->traffic().Count({.down = before - plan.frames.bytes_left()});
  for (const Mapping& part : parts) telemetry->instruments().CountRecords(Flow::kDown, part.bytes);
  return parts;
}

}  // namespace fedpress
