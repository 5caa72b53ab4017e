#include "server/modes/evaluation.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

// The length of the string, or else of the word or number, with which `json` begins; or 1.
size_t TokenLength(std::string_view json) {
  if (!json.starts_with('"'))
    return std::clamp<size_t>(json.find_first_of("\"{}[]:, \t\r\n"), 1, json.size());
  size_t end = 1;
  while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
  return std::min(end + 1, json.size());
}

// JSON has no such numbers, yet Python prints NaN and Infinity, and printf nan and inf. Others
// print null, and so that is what these become.
std::string WithNullForNonFinite(std::string_view json) {
  std::string mended;
  while (!json.empty()) {
    const std::string token(json.substr(0, TokenLength(json)));
    json.remove_prefix(token.size());
    char* end = nullptr;
    const bool is_finite = std::isfinite(std::strtod(token.c_str(), &end));
    mended += is_finite || end != token.c_str() + token.size() ? token : "null";
  }
  return mended;
}

// Programs log before they print their result, so this takes the last object that starts a line.
Result<ServerMetrics> ParseMetrics(std::string_view output) {
  const size_t line = output.rfind("\n{");
  const std::string_view text = line == std::string_view::npos ? output : output.substr(line + 1);
  const Status malformed = InvalidArgument(
      R"(expected its output to end with finite numbers in JSON, as in {{"loss": 0.5}}, got {})",
      Quoted(Trimmed(text)));
  // Far more than the most metrics take, and little enough to build a tree of.
  if (Trimmed(text).size() > 1'000'000) return malformed;
  const auto json = nlohmann::json::parse(WithNullForNonFinite(text), nullptr,
                                          /*allow_exceptions=*/false);
  if (!json.is_object()) return malformed;
  ServerMetrics printed;
  for (const auto& [name, value] : json.items()) {
    if (value.is_number()) {
      printed.finite[name] = value.get<double>();
    } else if (value.is_null()) {
      printed.left_out.insert(name);
    } else {
      return malformed;
    }
  }
  if (printed.finite.empty() && !printed.left_out.empty()) return malformed;
  RETURN_IF_ERROR(CheckReport({.metrics = printed.finite}));
  return printed;
}

}  // namespace

std::string ServerMetrics::Warning(const EvaluationConfig& config) const {
  constexpr size_t kMostNamed = 8;
  const std::string gave =
      config.has_hook ? "the evaluate hook returned" : "evaluation.command printed";
  if (left_out.empty()) return finite.empty() ? gave + " no metric" : "";
  std::vector<std::string> names;
  for (const std::string& name : left_out) {
    if (names.size() < kMostNamed) names.push_back(Quoted(name));
  }
  const size_t more = left_out.size() - names.size();
  return fmt::format("{} no finite value for {}{}", gave, Joined(names),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

Result<ServerMetrics> EvaluateByCommand(const Command& command, const Store& store,
                                        const std::function<bool()>& keep_waiting) {
  ASSIGN_OR_RETURN(const ScratchFolder folder, ScratchFolder::Create(store.epoch_folder()));
  const Path model = folder.path() / "model.safetensors";
  RETURN_IF_ERROR(store.snapshot().Export(store.head().record.round, model));
  ASSIGN_OR_RETURN(const std::string output, command.Run(model, keep_waiting));
  return ParseMetrics(output);
}

nlohmann::json ModelForHook(const Store& store) {
  using Json = nlohmann::json;
  const Path folder = Absolute(store.snapshot().folder);
  Json model = {{"files", {folder / store.head().master.path, folder / store.job().fixed.path}},
                {"dtypes", Json::object()},
                {"aliases", Json::object()},
                {"roles", Json::object()}};
  for (const TensorSlot& slot : store.job().tensors) {
    if (slot.MasterType() != slot.type) model["dtypes"][slot.name] = slot.type.dtype_name();
    if (slot.role != Role::kTrainable) model["roles"][slot.name] = NameOf(slot.role);
    for (const std::string& alias : slot.aliases) model["aliases"][alias] = slot.name;
  }
  return model;
}

Result<ServerMetrics> EvaluateByHook(HookChannel& hooks, const Store& store,
                                     const std::function<bool()>& keep_waiting) {
  ASSIGN_OR_RETURN(const nlohmann::json metrics,
                   hooks.Call("evaluate", {{"model", ModelForHook(store)}}, keep_waiting));
  ServerMetrics returned;
  for (const auto& [name, value] : metrics.items()) {
    if (value.is_number()) {
      returned.finite[name] = value.get<double>();
    } else {
      returned.left_out.insert(name);
    }
  }
  const Status valid = Within(CheckReport({.metrics = returned.finite}), "the evaluate hook");
  if (!valid.ok()) return hooks.Refuse(valid, keep_waiting);
  return returned;
}

Metrics DecidingMetrics(const Evaluation& evaluation, const ServerMetrics& printed) {
  Metrics metrics = evaluation.failure.empty() ? evaluation.AllMetrics() : Metrics();
  for (const std::string& name : printed.left_out) metrics.erase(name);
  return metrics;
}

}  // namespace fedpress
