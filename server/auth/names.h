// Names as people type them. Unicode can spell "ü" as one character or as two, and systems differ
// in which they write, so names that look the same are compared in one form.

#ifndef FEDPRESS_SERVER_AUTH_NAMES_H_
#define FEDPRESS_SERVER_AUTH_NAMES_H_

#include <span>
#include <string>
#include <string_view>

namespace fedpress {

// In Unicode's forms NFC and NFD. Text that is not UTF-8 comes back as it is.
std::string Composed(std::string_view name);
std::string Decomposed(std::string_view name);

// Whether they differ at most in form. Case counts.
bool IsSameName(std::string_view a, std::string_view b);
bool HasName(std::span<const std::string> names, std::string_view name);

// Without spaces of any kind, and invisible characters, at its start and end.
std::string_view TrimmedName(std::string_view typed);

// What a reader would take the text for: trimmed, without invisible characters, and with a plain
// space for every other kind. No client's name is changed by this.
std::string VisibleName(std::string_view typed);

// The same for all names that a person might confuse: by case, by spaces or punctuation, or by
// variants of letters such as full-width ones. For warnings, and never to decide who is who.
std::string RoughName(std::string_view name);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_NAMES_H_
