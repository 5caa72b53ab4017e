#include "server/config/submissions_config.h"

#include <algorithm>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

// With links followed, so that none leads out of an allowed folder. Empty if that fails.
Path RealPath(const Path& path) {
  std::error_code ignored;
  return weakly_canonical(Absolute(path), ignored);
}

Status NotAllowed(std::string_view key, std::string_view what) {
  return PermissionDenied("no [[submissions.allow]] in the server's job file has `{}` for {}", key,
                          Quoted(what));
}

}  // namespace

SubmissionsConfig SubmissionsConfig::Read(TomlReader& table, const Path& folder) {
  SubmissionsConfig config;
  config.max_jobs = table.Integer("max_jobs", 0, 1000).value_or(config.max_jobs);
  config.max_model_bytes =
      table.Integer("max_model_mib", 1, 1 << 30).value_or(config.max_model_bytes >> 20) << 20;
  for (TomlReader* entry : table.Tables("allow")) {
    if (const auto words = entry->TextList("command")) config.commands.push_back(*words);
    for (const auto& [key, paths] :
         {std::pair{"plugin", &config.plugins}, {"models", &config.model_folders}}) {
      const std::optional<std::string> text = entry->Text(key);
      if (text && text->empty()) entry->Fail(key, "expected a path, got an empty string");
      if (text) paths->push_back(entry->PathFrom(key, *text, folder));
    }
  }
  return config;
}

Status SubmissionsConfig::CheckCommand(const std::vector<std::string>& words) const {
  if (std::ranges::count(commands, words) > 0) return {};
  return NotAllowed("command", fmt::format("{}", fmt::join(words, " ")));
}

Status SubmissionsConfig::CheckPlugin(const Path& library) const {
  const Path real = RealPath(library);
  if (!real.empty() && std::ranges::count(plugins, real, RealPath) > 0) return {};
  return NotAllowed("plugin", library.filename().string());
}

Status SubmissionsConfig::CheckModelFile(const Path& file) const {
  const auto holds = [real = RealPath(file)](const Path& folder) {
    const Path within = real.lexically_relative(RealPath(folder));
    return !within.empty() && *within.begin() != "..";
  };
  if (std::ranges::any_of(model_folders, holds)) return {};
  return NotAllowed("models", file.filename().string());
}

}  // namespace fedpress
