#include "cli/names_file.h"

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "core/text_file.h"
#include "server/auth/names.h"

namespace fedpress::cli {
namespace {

constexpr size_t kMaxNamesFileBytes = 100'000'000;
constexpr size_t kMaxNames = 1'000'000;
constexpr size_t kMaxNameLineBytes = 10'000;
constexpr std::string_view kColumnSeparators = ",;\t";

struct NameLine {
  bool HasSeparator() const {
    return !is_quoted && text.find_first_of(kColumnSeparators) != std::string_view::npos;
  }

  size_t number;
  std::string_view text;
  bool is_quoted;
};

// The lines that are neither blank nor comments.
Result<std::vector<NameLine>> NameLinesOf(std::string_view text, const Path& path) {
  std::vector<NameLine> lines;
  for (size_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    if (line.size() > kMaxNameLineBytes) {
      return InvalidArgument("{}:{}: expected one name, got a line of {}", path.string(), number,
                             HumanBytes(line.size()));
    }
    line = TrimmedName(line);
    if (line.empty() || line.starts_with('#')) continue;
    if (lines.size() == kMaxNames)
      return InvalidArgument("{}: a file may have {} names", path.string(), kMaxNames);
    const bool is_quoted = line.starts_with('"') && line.find('"', 1) == line.size() - 1;
    lines.push_back({number, is_quoted ? line.substr(1, line.size() - 2) : line, is_quoted});
  }
  return lines;
}

// Prose has a space after a comma, as in "Clinic, Inc.", and programs put none between columns.
bool HasTightSeparator(std::string_view line) {
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\t') return true;
    if ((line[at] == ',' || line[at] == ';') && !line.substr(at + 1).starts_with(' ')) return true;
  }
  return false;
}

bool IsColumnTitle(std::string_view line) {
  static constexpr std::array<std::string_view, 11> kTitles = {
      "name",  "names",  "client",  "clients",    "clientname", "site",
      "sites", "device", "devices", "devicename", "id"};
  return std::ranges::count(kTitles, RoughName(line)) > 0;
}

Status CheckUnambiguous(const NameLine& line, bool all_have_separators) {
  constexpr std::string_view kCure = "put a name that is meant so in double quotes";
  if (line.is_quoted) return {};
  if (line.text.starts_with("```"))
    return InvalidArgument("the line is Markdown's fence around code; delete it");
  if (all_have_separators || HasTightSeparator(line.text)) {
    return InvalidArgument(
        "{} looks like CSV, with several columns. Keep only one name on each line, or {}",
        Quoted(line.text), kCure);
  }
  if (line.text.find(" # ") == std::string_view::npos) return {};
  return InvalidArgument("{} seems to end in a comment. Give that a line of its own, or {}",
                         Quoted(line.text), kCure);
}

}  // namespace

Result<NamesFile> NamesFile::Read(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, "names", kMaxNamesFileBytes));
  ASSIGN_OR_RETURN(const std::vector<NameLine> lines, NameLinesOf(text, path));
  const bool all_have_separators = std::ranges::all_of(lines, &NameLine::HasSeparator);
  NamesFile file;
  for (const NameLine& line : lines) {
    const std::string place = fmt::format("{}:{}", path.string(), line.number);
    RETURN_IF_ERROR(Within(CheckUnambiguous(line, all_have_separators), "{}", place));
    RETURN_IF_ERROR(Within(CheckClientName(line.text), "{}", place));
    const auto warn = [&](std::string_view likeness) {
      file.warnings.push_back(fmt::format("{}: {} is taken for one name, though it looks like {}",
                                          place, Quoted(line.text), likeness));
    };
    if (line.HasSeparator()) warn("CSV");
    if (!line.is_quoted && line.text.find(" #") != std::string_view::npos) warn("it has a comment");
    if (!line.is_quoted && file.names.empty() && IsColumnTitle(line.text)) warn("a column's title");
    file.names.emplace_back(line.text);
  }
  return file;
}

}  // namespace fedpress::cli
