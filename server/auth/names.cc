#include "server/auth/names.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include <utf8proc.h>

namespace fedpress {
namespace {

const utf8proc_uint8_t* Utf8Of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string MapUnicode(std::string_view text, int options) {
  if (text.empty()) return "";
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(Utf8Of(text), std::ssize(text), &mapped,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE));
  const std::unique_ptr<void, decltype(&std::free)> owner(mapped, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::string(text) : std::string(mapped, mapped + size);
}

struct NameCharacter {
  enum class Kind : uint8_t { kSpace, kInvisible, kPunctuation, kOther };

  bool IsBlank() const { return kind == Kind::kSpace || kind == Kind::kInvisible; }

  std::string_view bytes;
  Kind kind;
};

NameCharacter::Kind KindOfCode(utf8proc_int32_t code) {
  using Kind = NameCharacter::Kind;
  const utf8proc_category_t category = utf8proc_category(code);
  if (code == '\t' || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP))
    return Kind::kSpace;
  if (category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF) return Kind::kInvisible;
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO ? Kind::kPunctuation
                                                                              : Kind::kOther;
}

// A byte that is not UTF-8 counts as a character.
std::vector<NameCharacter> CharactersOf(std::string_view text) {
  std::vector<NameCharacter> characters;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(Utf8Of(text), std::ssize(text), &code);
    characters.push_back({text.substr(0, size > 0 ? static_cast<size_t>(size) : 1),
                          size > 0 ? KindOfCode(code) : NameCharacter::Kind::kOther});
    text.remove_prefix(characters.back().bytes.size());
  }
  return characters;
}

}  // namespace

std::string Composed(std::string_view name) { return MapUnicode(name, UTF8PROC_COMPOSE); }
std::string Decomposed(std::string_view name) { return MapUnicode(name, UTF8PROC_DECOMPOSE); }

bool IsSameName(std::string_view a, std::string_view b) {
  return a == b || Composed(a) == Composed(b);
}

bool HasName(std::span<const std::string> names, std::string_view name) {
  return std::ranges::any_of(names, [&](const auto& other) { return IsSameName(other, name); });
}

std::string_view TrimmedName(std::string_view typed) {
  const std::vector<NameCharacter> characters = CharactersOf(typed);
  auto first = characters.begin();
  auto last = characters.end();
  for (; first != last && first->IsBlank(); ++first) typed.remove_prefix(first->bytes.size());
  for (; first != last && last[-1].IsBlank(); --last) typed.remove_suffix(last[-1].bytes.size());
  return typed;
}

std::string VisibleName(std::string_view typed) {
  std::string name;
  for (const auto& [bytes, kind] : CharactersOf(TrimmedName(typed))) {
    if (kind != NameCharacter::Kind::kInvisible)
      name += kind == NameCharacter::Kind::kSpace ? " " : bytes;
  }
  return name;
}

std::string RoughName(std::string_view name) {
  const std::string folded =
      MapUnicode(name, UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE |
                           UTF8PROC_STRIPMARK);
  std::string rough;
  for (const auto& [bytes, kind] : CharactersOf(folded)) {
    if (kind == NameCharacter::Kind::kOther) rough += bytes;
  }
  return rough;
}

}  // namespace fedpress
