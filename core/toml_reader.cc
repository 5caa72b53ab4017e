#include "core/toml_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <sstream>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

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

// The key that a line sets, for errors found before there is a table to ask.
std::string KeyOnLine(const std::string& text, size_t number) {
  std::istringstream lines(text);
  std::string line;
  for (size_t i = 0; i < number; ++i) std::getline(lines, line);
  const size_t equals = line.find('=');
  if (equals == std::string::npos) return "";
  const std::string_view key = Trimmed(std::string_view(line).substr(0, equals));
  // Lines of a PEM key end in "=" too, and must not be shown.
  const bool is_key = key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_.") == std::string::npos;
  return is_key && !key.empty() ? fmt::format("{}: ", key) : "";
}

}  // namespace

Result<toml::table> ParseTomlFile(const Path& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, max_bytes));
  if (text.find('\0') != std::string::npos) {
    return InvalidArgument("{}: expected TOML saved as UTF-8, got UTF-16 or binary data",
                           path.string());
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    return InvalidArgument("{}:{}: {}not valid TOML: {}", path.string(), line,
                           KeyOnLine(text, line), error.description());
  }
}

std::string TomlString(const std::string& text) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return stream.str();
}

const toml::node* TomlReader::Find(const std::string& key) {
  known_keys_.push_back(key);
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
  }
  if (value && *value >= min && *value <= max) return value;
  return Mismatch(key, fmt::format("a whole number from {} to {}", min, max));
}

std::optional<double> TomlReader::Number(const std::string& key, std::string_view interval) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  double low = 0;
  double high = 0;
  const char* comma =
      std::from_chars(interval.data() + 1, interval.data() + interval.size(), low).ptr;
  std::from_chars(comma + 2, interval.data() + interval.size(), high);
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
  if (!Has(key) || std::ranges::count(known_keys_, key) > 0) return;
  Find(key);
  Fail(key, why);
}

std::optional<std::string> TomlReader::Text(const std::string& key) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  if (!node->is_string()) return Mismatch(key, "a string in quotes");
  if (node->ref<std::string>().find('\0') != std::string::npos) {
    return Mismatch(key, "text without a NUL character");
  }
  return node->ref<std::string>();
}

std::optional<std::vector<std::string>> TomlReader::TextList(const std::string& key,
                                                             bool may_be_empty) {
  const toml::node* node = Find(key);
  if (node == nullptr) return std::nullopt;
  if (node->is_string()) return std::vector{node->ref<std::string>()};
  const toml::array* list = node->as_array();
  if (list == nullptr) return Mismatch(key, "a string or a list of strings");
  if (!(may_be_empty && list->empty()) && !list->is_homogeneous(toml::node_type::string)) {
    Fail(key, "expected a list of one or more strings");
    return std::nullopt;
  }
  std::vector<std::string> items;
  for (const toml::node& item : *list) items.push_back(item.ref<std::string>());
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
  if (node == nullptr) return readers;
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
    if (std::ranges::count(child.known_keys_, key) > 0) return &child;
  }
  return nullptr;
}

Status TomlReader::FindUnknownKey(const TomlReader& root) const {
  if (table_ == nullptr) return {};
  for (const auto& [name, node] : *table_) {
    const std::string key(name.str());
    if (std::ranges::count(known_keys_, key) > 0) continue;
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
