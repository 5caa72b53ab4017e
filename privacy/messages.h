// What both sides of secure aggregation share about schema/secure.fbs.

#ifndef FEDPRESS_PRIVACY_MESSAGES_H_
#define FEDPRESS_PRIVACY_MESSAGES_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "privacy/grid.h"
#include "privacy/primitives.h"
#include "schema/secure_generated.h"

namespace fedpress {

using SecureStep = schema::Step;

// One attempt makes up to two sums, of sizes and of updates, each under secrets of its own.
inline constexpr size_t kSums = 2;

constexpr size_t SumAt(SecureStep step) { return step < SecureStep::UPDATE ? 0 : 1; }

using Notes = std::vector<std::unique_ptr<schema::NoteT>>;

inline void AddNote(uint32_t position, ByteView bytes, Notes& notes) {
  notes.push_back(std::make_unique<schema::NoteT>());
  notes.back()->position = position;
  notes.back()->bytes = ToOctets(bytes);
}

// Masks cancel only among clients that were given the same grid. So a server cannot single one out
// by making the others' codes vanish. `reports` is null unless the sum has those.
inline Octets MaskContext(const Grid& grid, const schema::ReportLayoutT* reports) {
  std::string context(AsText(BytesOf(grid.accord)));
  context += AsText(std::as_bytes(std::span(grid.ranges)));
  if (grid.rotation_span > 0) context.append("rotated").append(AsText(BytesOf(grid.rotation_span)));
  if (reports != nullptr) {
    context += "reports";
    for (const std::string& name : reports->metrics)
      context += fmt::format(" {} {}", name.size(), name);
  }
  return ToOctets(AsBytes(context));
}

// The sum of the size marks counts clients.
constexpr int SizeRingBits(uint32_t cohort) { return static_cast<int>(std::bit_width(cohort)); }

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_MESSAGES_H_
