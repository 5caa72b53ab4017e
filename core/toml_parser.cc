#include "core/toml_parser.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "core/errors.h"
#include "core/text.h"
#include "core/text_file.h"

namespace fedpress {
namespace {

constexpr size_t kMaxTomlDepth = 64;  // Three times what the deepest job file needs.
constexpr size_t kNowhere = std::string_view::npos;

// Where the string or comment that starts at `start` ends.
size_t SkipText(std::string_view text, size_t start) {
  const char opener = text[start];
  if (opener == '#') return std::min(text.find('\n', start), text.size());
  const std::string triple(3, opener);
  const bool is_multi_line = text.substr(start).starts_with(triple);
  for (size_t at = start + (is_multi_line ? 3 : 1); at < text.size(); ++at) {
    if (opener == '"' && text[at] == '\\') {
      ++at;
    } else if (!is_multi_line && (text[at] == opener || text[at] == '\n')) {
      return at + 1;
    } else if (is_multi_line && text.substr(at).starts_with(triple)) {
      // Up to two more quotes still belong to the string.
      return std::min({text.find_first_not_of(opener, at), at + 5, text.size()});
    }
  }
  return text.size();
}

// Where a table's header, or a key with its value, passes the limit. Each dot and each open bracket
// counts as a level. Whatever else is wrong with the text is left to the parser.
size_t FindExcessiveDepth(std::string_view text) {
  std::vector<size_t> brackets;  // The depth inside each that is open.
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"' || letter == '\'' || letter == '#') {
      at = SkipText(text, at) - 1;
    } else if (letter == '.') {
      ++depth;
    } else if (letter == '[' || letter == '{') {
      brackets.push_back(++depth);
    } else if (brackets.empty()) {
      if (letter == '\n') depth = 0;
    } else if (letter == ',') {
      depth = brackets.back();
    } else if (letter == ']' || letter == '}') {
      depth = brackets.back() - 1;
      brackets.pop_back();
    }
    if (depth > kMaxTomlDepth) return at;
  }
  return kNowhere;
}

Status TooDeep() {
  return InvalidArgument("keys, tables and lists may be nested {} deep", kMaxTomlDepth);
}

std::string_view LineOf(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != kNowhere; --number)
    text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

// The key that a line sets, for errors found before there is a table to ask.
std::string KeyOnLine(std::string_view line) {
  const size_t equals = line.find('=');
  if (equals == kNowhere) return "";
  const std::string_view key = Trimmed(line.substr(0, equals));
  // Lines of a PEM key end in "=" too, and must not be shown.
  const bool is_key = key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_.") == kNowhere;
  return is_key && !key.empty() && key.size() < 100 ? fmt::format("{}: ", key) : "";
}

// What word processors, web pages and the habits of other formats do to TOML, or "".
std::string_view LikelyCause(std::string_view line, std::string_view description) {
  const auto mentions = [&](std::string_view words) { return description.find(words) != kNowhere; };
  if (mentions("redefine")) return "";
  if (mentions("after '\\r'")) return "lines must end in LF or CRLF, and not in CR alone";
  if (mentions("escape sequence") || mentions("unicode scalar"))
    return R"(in double quotes a backslash starts an escape; write a path as 'a\b', or with /)";

  std::string bare;  // The line outside its strings and its comment.
  for (size_t at = 0; at < line.size(); ++at) {
    bare += line[at];
    if (line[at] == '"' || line[at] == '\'' || line[at] == '#') at = SkipText(line, at) - 1;
  }
  const auto has = [](std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != kNowhere; });
  };
  // A string that ends in a curly quote runs on to the end of the line.
  if (has(mentions("string") ? line : bare, {"“", "”", "„", "‘", "’", "«", "»", "＂"}))
    return R"(the line has curly quotes, as word processors make them; use straight ones, " or ')";
  if (has(bare, {"\u00a0", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"}))
    return "the line has a non-breaking or invisible space; type it again with plain spaces";
  if (has(bare, {"–", "—", "−"})) return "the line has a typographic dash; use a plain -";
  if (has(bare, {"＝", "，", "：", "［", "］"}))
    return "the line has full-width punctuation; use that of ASCII";

  const std::string_view start = Trimmed(bare);
  if (start.starts_with("```")) return "the line is Markdown's fence around code; delete it";
  if (start.starts_with("//") || start.starts_with(';')) return "a comment starts with #";
  const size_t equals = bare.find('=');
  if (bare.find(':') < equals) return "a key is followed by =, and not by a colon";
  if (equals == kNowhere) return "";
  const std::string_view value = Trimmed(std::string_view(bare).substr(equals + 1));
  if (value.empty() || value[0] == '#') return "the key has no value";
  const std::string word = Lowercase(value.substr(0, value.find_first_of(" \t#")));
  if (word == "true" || word == "false" || word == "yes" || word == "no")
    return value.starts_with("true") || value.starts_with("false")
               ? ""
               : "write true or false, in lower case";
  if (word.find_first_not_of("+-0123456789.,") == kNowhere)
    return "write a number like 1000 or 0.5, and put other text in quotes";
  return word.find_first_of("\"'[{") == 0 ? "" : "text and durations need quotes";
}

Status Explain(const toml::parse_error& error, std::string_view text, const std::string& name) {
  const size_t number = error.source().begin.line;
  const std::string_view line = LineOf(text, number);
  const std::string_view cause = LikelyCause(line, error.description());
  return InvalidArgument("{}:{}: {}not valid TOML: {}", name, number, KeyOnLine(line),
                         cause.empty() ? std::string(error.description())
                                       : fmt::format("{} ({})", cause, error.description()));
}

Result<toml::table> ParseTomlFrom(std::string_view text, const std::string& name,
                                  std::string_view origin) {
  if (const size_t at = FindExcessiveDepth(text); at != kNowhere)
    return Within(TooDeep(), "{}:{}", name, LineAt(text, at));
#if TOML_EXCEPTIONS
  try {
    return toml::parse(text, origin);
  } catch (const toml::parse_error& error) {
    return Explain(error, text, name);
  }
#else  // WebAssembly catches none.
  toml::parse_result parsed = toml::parse(text, origin);
  if (!parsed) return Explain(parsed.error(), text, name);
  return std::move(parsed).table();
#endif
}

}  // namespace

Result<toml::table> ParseToml(std::string_view text, const std::string& name) {
  return ParseTomlFrom(text, name, "");
}

Result<toml::table> ParseTomlFile(const Path& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, "TOML", max_bytes));
  return ParseToml(text, ToUtf8(path));
}

Result<toml::table> ParseTomlSetting(std::string_view text, const std::string& origin) {
  return ParseTomlFrom(text, origin, origin);
}

Status CheckTomlDepth(std::string_view text) {
  return FindExcessiveDepth(text) == kNowhere ? Status() : TooDeep();
}

}  // namespace fedpress
