#include "server/config/rule_matching.h"

#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <numeric>
#include <string>
#include <unordered_map>

namespace fedpress {
namespace {

constexpr std::string_view kGlobSigns = "*?[\\";
constexpr size_t kGramBytes = 3;

bool Matches(const std::string& glob, std::string_view name) {
  // So that `?` is one character, not one byte.
  static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = ::uselocale(utf8);
  const bool matches = glob == name || ::fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
  ::uselocale(previous);
  return matches;
}

// Text that every matching name has, in this order; the first is how it begins, and may be empty.
// All from the first `[` to the last `]` is left out, which spares parsing the brackets.
std::vector<std::string_view> LiteralParts(std::string_view glob) {
  std::vector<std::string_view> parts;
  while (true) {
    size_t sign = glob.find_first_of(kGlobSigns);
    parts.push_back(glob.substr(0, sign));
    if (sign == std::string_view::npos) return parts;
    if (glob[sign] == '[' && glob.find(']', sign) != std::string_view::npos) sign = glob.rfind(']');
    glob.remove_prefix(sign + 1);
  }
}

bool HasParts(std::string_view name, std::span<const std::string_view> parts) {
  for (const std::string_view part : parts) {
    const size_t at = name.find(part);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + part.size());
  }
  return true;
}

template <typename Visitor>
void ForEachGram(std::string_view text, Visitor visit) {
  for (size_t at = 0; at + kGramBytes <= text.size(); ++at) visit(text.substr(at, kGramBytes));
}

// Narrows down the names that a glob may match: to those with its prefix, or to those with the
// rarest three bytes of its other literal parts, whichever are fewer.
class NameIndex {
 public:
  NameIndex(std::span<const LayerRule> rules, std::span<const std::string_view> names)
      : names_(names), positions_(names.size()) {
    std::iota(positions_.begin(), positions_.end(), 0);
    for (const LayerRule& rule : rules) {
      const std::vector<std::string_view> parts = LiteralParts(rule.match);
      for (const std::string_view part : std::span(parts).subspan(1))
        ForEachGram(part, [this](std::string_view gram) { names_with_.try_emplace(gram); });
    }
    if (names_with_.empty()) return;
    for (const uint32_t position : positions_) {
      ForEachGram(names[position], [&](std::string_view gram) {
        const auto found = names_with_.find(gram);
        if (found == names_with_.end()) return;
        std::vector<uint32_t>& holders = found->second;
        if (holders.empty() || holders.back() != position) holders.push_back(position);
      });
    }
  }

  // `parts` are those of one of the rules.
  std::span<const uint32_t> Candidates(std::span<const std::string_view> parts) const {
    const std::string_view prefix = parts.front();
    std::span<const uint32_t> fewest = std::ranges::equal_range(
        positions_, prefix, {}, [&](uint32_t at) { return names_[at].substr(0, prefix.size()); });
    for (const std::string_view part : parts.subspan(1)) {
      ForEachGram(part, [&](std::string_view gram) {
        const std::vector<uint32_t>& holders = names_with_.at(gram);
        if (holders.size() < fewest.size()) fewest = holders;
      });
    }
    return fewest;
  }

 private:
  std::span<const std::string_view> names_;
  std::vector<uint32_t> positions_;
  std::unordered_map<std::string_view, std::vector<uint32_t>> names_with_;
};

}  // namespace

RuleMatches RuleMatches::Of(std::span<const LayerRule> rules,
                            std::span<const std::string_view> names) {
  RuleMatches matches{std::vector<const LayerRule*>(names.size())};
  const NameIndex index(rules, names);
  for (const LayerRule& rule : rules) {
    const std::vector<std::string_view> parts = LiteralParts(rule.match);
    bool has_matched = false;
    for (const uint32_t position : index.Candidates(parts)) {
      const LayerRule*& first = matches.first_rule[position];
      if (first != nullptr && has_matched) continue;
      if (!HasParts(names[position], parts) || !Matches(rule.match, names[position])) continue;
      has_matched = true;
      if (first == nullptr) first = &rule;
    }
    matches.matches_a_name.push_back(has_matched);
  }
  return matches;
}

}  // namespace fedpress
