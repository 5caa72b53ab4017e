#include "compression/flatbuffer.h"

#include <flatbuffers/minireflect.h>

namespace fedpress {

bool VectorsAreAligned(const flatbuffers::Table& table, const flatbuffers::TypeTable& type) {
  using flatbuffers::Table;
  for (size_t index = 0; index < type.num_elems; ++index) {
    const auto field = flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(index));
    if (!table.CheckField(field)) continue;
    const flatbuffers::TypeCode code = type.type_codes[index];
    const auto element = static_cast<flatbuffers::ElementaryType>(code.base_type);
    if (element == flatbuffers::ET_SEQUENCE) {
      const flatbuffers::TypeTable& inner = *type.type_refs[code.sequence_ref]();
      if (inner.st != flatbuffers::ST_TABLE) continue;
      const auto is_aligned = [&](const Table* child) { return VectorsAreAligned(*child, inner); };
      using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;
      if (code.is_repeating == 0) {
        if (!is_aligned(table.GetPointer<const Table*>(field))) return false;
      } else {
        const Tables& children = *table.GetPointer<const Tables*>(field);
        if (!std::all_of(children.begin(), children.end(), is_aligned)) return false;
      }
    } else if (code.is_repeating != 0) {
      const auto& values = *table.GetPointer<const flatbuffers::Vector<uint8_t>*>(field);
      const size_t alignment = flatbuffers::InlineSize(element, nullptr);
      // Builders do not align an empty one.
      if (values.size() > 0 && reinterpret_cast<uintptr_t>(values.Data()) % alignment != 0)
        return false;
    }
  }
  return true;
}

}  // namespace fedpress
