#include "core/toml_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <sstream>

#include <fmt/format.h>

#include "core/errors.h"
#include "core/text.h"
#include "fedpress/codec_params.h"

namespace fedpress {
namespace {

// Paths and arguments become C strings, which would silently end there.
bool HasNul(const std::string& text) { return text.find('\0') != std::string::npos; }

// The value as the file has it, or its kind if it is long.
std::string Describe(const toml::node& node) {
  if (const auto* text = node.as_string()) return "the string " + Quoted(text->get());
  if (node.is_table()) return "a table";
  if (node.is_array()) return "a list";
  std::ostringstream stream;
  stream << toml::toml_formatter(node);
  return stream.str();
}

// "job.toml:12", or the origin of an override.
std::string PlaceOf(const toml::source_region& source, const std::string& file) {
  return source.path ? *source.path : fmt::format("{}:{}", file, source.begin.line);
}

// How a path may mislead, or "".
std::string_view DoubtAboutPath(std::string_view path) {
  if (path.starts_with('~')) return "~ does not stand for a home folder here";
  const bool has_variable = path.starts_with('$') || path.find("/$") != std::string_view::npos ||
                            path.find("${") != std::string_view::npos ||
                            (path.starts_with('%') && path.rfind('%') > 0);
  if (has_variable) return "variables are not expanded";
  if (path.find("://") != std::string_view::npos) return "it is not read as a URL";
  if (std::ranges::any_of(path, [](unsigned char c) { return c == '\\' || c < ' '; }))
    return "a backslash does not separate folders here";
  if (Trimmed(path) != path) return "the space at its start or end is part of the name";
  return "";
}

}  // namespace

std::string TomlString(const std::string& text) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return stream.str();
}

const toml::node* TomlReader::Find(const std::string& key) {
  if (known_key_set_.insert(key).second) known_keys_.push_back(key);
  return table_ == nullptr ? nullptr : table_->get(key);
}

std::nullopt_t TomlReader::Mismatch(const std::string& key, std::string_view expected) {
  Fail(key, fmt::format("expected {}, got {}", expected, Describe(*table_->get(key))));
  return std::nullopt;
}

std::optional<bool> TomlReader::Boolean(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  return node->is_boolean() ? node->value<bool>() : Mismatch(key, "true or false");
}

std::optional<int64_t> TomlReader::Integer(const std::string& key, int64_t min, int64_t max) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  std::optional<int64_t> value = node->value_exact<int64_t>();
  if (const auto real = node->value_exact<double>();
      real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) {
    value = static_cast<int64_t>(*real);
    // Only its width tells how a number was written.
    const std::string digits = fmt::to_string(*value);
    if (node->source().end.column - node->source().begin.column == digits.size() + 4 &&
        *value > 0 && *value < 1000) {
      Warn(key, fmt::format("{0}.000 means {0}; write {0}000 if you mean thousands", digits));
    }
  }
  if (value && *value >= min && *value <= max) return value;
  return Mismatch(key, fmt::format("a whole number from {} to {}", min, max));
}

std::optional<double> TomlReader::Number(const std::string& key, std::string_view interval) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  const std::vector<std::string_view> ends = Split(interval.substr(1, interval.size() - 2), ',');
  const double low = internal::ParseNumber<double>(ends.at(0)).value_or(-INFINITY);
  const double high = internal::ParseNumber<double>(Trimmed(ends.at(1))).value_or(INFINITY);
  const double value = node->is_number() ? node->value_or(NAN + 0.0) : NAN;
  const bool is_within = (interval.front() == '[' ? value >= low : value > low) &&
                         (interval.back() == ']' ? value <= high : value < high);
  if (is_within) return value;
  return Mismatch(key, fmt::format("a number in {}", interval));
}

std::optional<std::string> TomlReader::Choice(const std::string& key,
                                              const std::vector<std::string>& words) {
  const std::optional<std::string> text = Text(key);
  if (!text) return std::nullopt;
  if (std::string word = Lowercase(Trimmed(*text)); std::ranges::count(words, word) > 0)
    return word;
  Fail(key, fmt::format("unknown {} {}{}", key, Quoted(*text), Suggestion(*text, words)));
  return std::nullopt;
}

void TomlReader::RefuseUnread(const std::string& key, std::string_view why) {
  if (!Has(key) || known_key_set_.contains(key)) return;
  Find(key);
  Fail(key, why);
}

std::optional<std::string> TomlReader::Text(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  if (!node->is_string()) return Mismatch(key, "a string in quotes");
  if (HasNul(node->ref<std::string>())) return Mismatch(key, "text without a NUL character");
  return node->ref<std::string>();
}

std::optional<std::vector<std::string>> TomlReader::TextList(const std::string& key,
                                                             bool may_be_empty) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  if (node->is_string()) {
    const std::optional<std::string> only = Text(key);
    return only ? std::optional(std::vector{*only}) : std::nullopt;
  }
  const toml::array* list = node->as_array();
  if (list == nullptr) return Mismatch(key, "a string or a list of strings");
  if (!(may_be_empty && list->empty()) && !list->is_homogeneous(toml::node_type::string)) {
    Fail(key, "expected a list of one or more strings");
    return std::nullopt;
  }
  std::vector<std::string> items;
  for (const toml::node& item : *list) items.push_back(item.ref<std::string>());
  if (std::ranges::any_of(items, HasNul)) return Mismatch(key, "text without a NUL character");
  return items;
}

std::optional<std::chrono::milliseconds> TomlReader::Duration(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  if (!node->is_string()) return Mismatch(key, R"(a duration with its unit, such as "90s")");
  return Check(key, ParseDuration(node->ref<std::string>()));
}

std::optional<std::map<std::string, std::string>> TomlReader::TextTable(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  const toml::table* table = node->as_table();
  if (table == nullptr || !(table->empty() || table->is_homogeneous(toml::node_type::string))) {
    return Mismatch(key, R"(a table of strings, as in { CN = "a" })");
  }
  std::map<std::string, std::string> entries;
  for (const auto& [name, value] : *table) entries.emplace(name.str(), value.ref<std::string>());
  return entries;
}

const toml::table* TomlReader::FreeTable(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return nullptr;
  if (!node->is_table()) Mismatch(key, fmt::format("a table, written [{}]", FullName(key)));
  return node->as_table();
}

TomlReader& TomlReader::Table(const std::string& key) {
  return children_.emplace_back(FreeTable(key), file_, FullName(key));
}

std::vector<TomlReader*> TomlReader::Tables(const std::string& key) {
  const toml::node* node = Find(key);
  std::vector<TomlReader*> readers;
  // Programs that write TOML leave `key = []` when they remove the last table.
  if (node == nullptr || (node->is_array() && node->as_array()->empty())) return readers;
  if (!node->is_array_of_tables()) {
    Mismatch(key, fmt::format("tables, each written [[{}]]", FullName(key)));
    return readers;
  }
  for (const toml::node& item : *node->as_array()) {
    readers.push_back(&children_.emplace_back(item.as_table(), file_, FullName(key)));
  }
  return readers;
}

std::string TomlReader::FullName(const std::string& key) const {
  return name_.empty() ? key : name_ + "." + key;
}

std::string TomlReader::Where(const std::string& key) const {
  const toml::node* node = table_ != nullptr && table_->contains(key) ? table_->get(key) : table_;
  if (node == nullptr || (node == table_ && name_.empty())) return file_ + ": " + FullName(key);
  return PlaceOf(node->source(), file_) + ": " + FullName(key);
}

void TomlReader::Fail(const std::string& key, std::string_view why) {
  if (failure_.ok()) failure_ = InvalidArgument("{}: {}", Where(key), why);
}

void TomlReader::Warn(const std::string& key, std::string_view why) {
  warnings_.push_back(fmt::format("{}: {}", Where(key), why));
}

std::vector<std::string> TomlReader::Warnings() const {
  std::vector<std::string> warnings = warnings_;
  for (const TomlReader& child : children_)
    std::ranges::move(child.Warnings(), std::back_inserter(warnings));
  return warnings;
}

Path TomlReader::PathFrom(const std::string& key, const std::string& text, const Path& folder) {
  Path path = folder / text;
  if (const std::string_view doubt = DoubtAboutPath(text); !doubt.empty()) {
    const Path meant = path.has_root_path() || !folder.empty() ? path : "." / path;
    Warn(key, fmt::format("{}, so the path is {}", doubt, Quoted(ToUtf8(meant))));
  }
  return path;
}

std::vector<std::string> TomlReader::KnownKeys() const {
  std::vector<std::string> keys;
  keys.reserve(known_keys_.size());
  for (const std::string& key : known_keys_) keys.push_back(FullName(key));
  for (const TomlReader& child : children_)
    std::ranges::move(child.KnownKeys(), std::back_inserter(keys));
  return keys;
}

Status TomlReader::Finish() const {
  RETURN_IF_ERROR(FindUnknownKey(*this));
  return FirstFailure();
}

Status TomlReader::FirstFailure() const {
  RETURN_IF_ERROR(failure_);
  for (const TomlReader& child : children_) RETURN_IF_ERROR(child.FirstFailure());
  return {};
}

const TomlReader* TomlReader::HomeOf(const std::string& key) const {
  for (const TomlReader& child : children_) {
    if (child.known_key_set_.contains(key)) return &child;
  }
  return nullptr;
}

Status TomlReader::FindUnknownKey(const TomlReader& root) const {
  if (table_ == nullptr) return {};
  for (const auto& [name, node] : *table_) {
    const std::string key(name.str());
    if (known_key_set_.contains(key)) continue;
    const TomlReader* home = root.HomeOf(key);
    return InvalidArgument(
        "{}: unknown key {}{}{}", PlaceOf(name.source(), file_), Quoted(key),
        name_.empty() ? "" : " in [" + name_ + "]",
        home != nullptr ? "; it belongs in [" + home->name_ + "]" : Suggestion(key, known_keys_));
  }
  for (const TomlReader& child : children_) RETURN_IF_ERROR(child.FindUnknownKey(root));
  return {};
}

}  // namespace fedpress
