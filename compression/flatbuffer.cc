#include "compression/flatbuffer.h"

#include <flatbuffers/minireflect.h>

namespace fedpress {
namespace {

using flatbuffers::String;
using flatbuffers::Table;
using flatbuffers::TypeTable;

template <typename T>
using Offsets = flatbuffers::Vector<flatbuffers::Offset<T>>;

// Follows every offset of a message, and charges what it finds to the message's size. It checks
// each part's bounds before it reads it, and each step costs bytes, so it ends in linear time.
class MessageWalk {
 public:
  MessageWalk(ByteView bytes, size_t longest_shared_text)
      : start_(As<uint8_t>(bytes).data()),
        verifier_(start_, bytes.size()),
        bytes_left_(bytes.size()),
        longest_shared_text_(longest_shared_text) {}

  bool VisitRoot(size_t at, const TypeTable& type) {
    return verifier_.VerifyOffset(at) != 0 &&
           VisitTable(flatbuffers::GetRoot<Table>(start_ + at), type);
  }

 private:
  bool VisitTable(const Table* table, const TypeTable& type) {
    if (!table->VerifyTableStart(verifier_) || !Charge(sizeof(flatbuffers::soffset_t)))
      return false;
    for (size_t index = 0; index < type.num_elems; ++index) {
      const auto field =
          flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(index));
      const flatbuffers::TypeCode code = type.type_codes[index];
      const TypeTable* inner =
          code.sequence_ref < 0 ? nullptr : type.type_refs[code.sequence_ref]();
      if (table->CheckField(field) && !VisitField(*table, field, code, inner)) return false;
    }
    return verifier_.EndTable();
  }

  bool VisitField(const Table& table, flatbuffers::voffset_t field, flatbuffers::TypeCode code,
                  const TypeTable* inner) {
    const auto element = static_cast<flatbuffers::ElementaryType>(code.base_type);
    const bool is_text = element == flatbuffers::ET_STRING;
    const bool is_table = element == flatbuffers::ET_SEQUENCE && inner->st == flatbuffers::ST_TABLE;
    const size_t width = flatbuffers::InlineSize(element, inner);
    if (code.is_repeating == 0 && !is_text && !is_table) return Charge(width);
    if (!table.VerifyOffset(verifier_, field) || !Charge(sizeof(flatbuffers::uoffset_t)))
      return false;
    if (code.is_repeating == 0) {
      return is_text ? VisitText(table.GetPointer<const String*>(field), longest_shared_text_)
                     : VisitTable(table.GetPointer<const Table*>(field), *inner);
    }

    if (!verifier_.VerifyVectorOrString(table.GetPointer<const uint8_t*>(field), width))
      return false;
    const auto& values = *table.GetPointer<const flatbuffers::Vector<uint8_t>*>(field);
    if (!Charge(values.size() * width)) return false;
    if (is_text) {
      const auto& texts = *table.GetPointer<const Offsets<String>*>(field);
      return std::all_of(texts.begin(), texts.end(),
                         [this](const String* text) { return VisitText(text, 0); });
    }
    if (is_table) {
      const auto& tables = *table.GetPointer<const Offsets<Table>*>(field);
      return std::all_of(tables.begin(), tables.end(),
                         [&](const Table* child) { return VisitTable(child, *inner); });
    }
    // Builders do not align an empty one.
    return values.size() == 0 || reinterpret_cast<uintptr_t>(values.Data()) % width == 0;
  }

  bool VisitText(const String* text, size_t longest_free) {
    return verifier_.VerifyString(text) && (text->size() <= longest_free || Charge(text->size()));
  }

  bool Charge(size_t bytes) {
    if (bytes > bytes_left_) return false;
    bytes_left_ -= bytes;
    return true;
  }

  const uint8_t* start_;
  flatbuffers::Verifier verifier_;
  size_t bytes_left_;
  size_t longest_shared_text_;
};

}  // namespace

bool IsSafeToUnpack(ByteView bytes, const TypeTable& root, MessageForm form) {
  if (bytes.size() < 8 || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      reinterpret_cast<uintptr_t>(bytes.data()) % 8 != 0) {
    return false;
  }
  return MessageWalk(bytes, form.longest_shared_text)
      .VisitRoot(form.size_prefixed ? sizeof(flatbuffers::uoffset_t) : 0, root);
}

}  // namespace fedpress
