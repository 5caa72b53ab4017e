// fedpress codecs

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "cli/codec_trials.h"
#include "cli/commands.h"
#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::cli {
namespace {

using Json = nlohmann::ordered_json;

// What a budget must let through of an update, by the tasks in docs/explanation/benchmarks.md. The
// rest is not lost, but comes rounds later.
constexpr double kMostErrorInBudget = 1.0 / 3;

// The smallest of the trials of `lowrank` that would do as a budget; null if none would.
const Trial* Recommended(const std::vector<Trial>& trials) {
  const Trial* best = nullptr;
  for (const Trial& trial : trials) {
    if (IsLowRank(trial.spec) && trial.failure.ok() &&
        trial.total.RelativeError() <= kMostErrorInBudget &&
        (best == nullptr || BudgetBitsOf(trial.spec) < BudgetBitsOf(best->spec)))
      best = &trial;
  }
  return best;
}

// A budget counts the records' framing too.
double BudgetFor(const Trial& trial) {
  return std::clamp(
      std::ceil(100 * std::max(trial.total.BitsPerValue(), BudgetBitsOf(trial.spec))) / 100, 0.01,
      8.0);
}

void PrintAdvice(const std::vector<Trial>& trials) {
  if (const Trial* trial = Recommended(trials)) {
    fmt::print(
        "If this is one client's update, use budget_bits = {} in [compression]: {:.0f}% of it gets "
        "through at once.\n",
        BudgetFor(*trial), 100 * (1 - trial->total.RelativeError()));
  } else if (std::ranges::any_of(trials, [](const Trial& one) { return IsLowRank(one.spec); })) {
    fmt::print(
        "No budget that was tried lets two thirds of this through. If it is a model, try an "
        "update: "
        "fedpress codecs TRAINED --minus FETCHED\n");
  }
}

std::string_view UseOf(const CodecSpec& spec) {
  if (!spec.traits.unfit_for_training.empty()) return "not for jobs";
  return spec.traits.updates_only ? "updates" : "models, updates";
}

Json ToJson(const Measure& measure) {
  return {{"values", static_cast<uint64_t>(measure.values)},
          {"bytes", static_cast<uint64_t>(measure.bytes)},
          {"bits_per_value", measure.BitsPerValue()},
          {"error", measure.RelativeError()},
          {"encode_values_per_second", measure.values / measure.encode_seconds},
          {"decode_values_per_second", measure.values / measure.decode_seconds}};
}

void PrintJson(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    Json& entry = list.emplace_back(Json{{"codec", trial.spec.text}, {"use", UseOf(trial.spec)}});
    if (!trial.failure.ok()) {
      entry["failure"] = trial.failure.message();
      continue;
    }
    entry.update(ToJson(trial.total));
    if (&trial == Recommended(trials)) entry["recommended_budget_bits"] = BudgetFor(trial);
    for (const auto& [name, measure] : trial.layers) entry["layers"][name] = ToJson(measure);
  }
  fmt::print("{}\n", list.dump(2, ' ', false, Json::error_handler_t::replace));
}

void PrintTable(const std::vector<Trial>& trials, bool by_layer) {
  size_t width = 0;
  for (const Trial& trial : trials) {
    width = std::max(width, trial.spec.text.size());
    for (const auto& [name, measure] : trial.layers)
      width = std::max(width, by_layer ? Quoted(name).size() + 2 : 0);
  }
  const auto row = [width](std::string_view label, const Measure& measure) {
    return fmt::format("{:<{}}  {:>10.3f}  {:>9}  {:>9.3g}  {:>10.0f}  {:>10.0f}", label, width,
                       measure.BitsPerValue(), HumanBytes(static_cast<uint64_t>(measure.bytes)),
                       measure.RelativeError(), measure.values / measure.encode_seconds / 1e6,
                       measure.values / measure.decode_seconds / 1e6);
  };
  fmt::print("{:<{}}  bits/value       size      error  encode M/s  decode M/s  use\n", "codec",
             std::max<size_t>(width, 5));
  for (const Trial& trial : trials) {
    if (!trial.failure.ok()) {
      fmt::print("{:<{}}  fails on {}\n", trial.spec.text, width, trial.failure.message());
      continue;
    }
    fmt::print("{}  {}\n", row(trial.spec.text, trial.total), UseOf(trial.spec));
    for (const auto& [name, measure] : trial.layers) {
      if (by_layer) fmt::print("{}\n", row("  " + Quoted(name), measure));
    }
  }
  fmt::print(
      "\nError is squared error over squared norm. Speed is millions of values a second, on one "
      "thread.\n");
  PrintAdvice(trials);
}

void PrintRegistry(const CodecRegistry& registry, bool as_json) {
  Json list = Json::array();
  for (const CodecInfo& info : registry.List()) {
    list.push_back({{"id", info.id},
                    {"name", info.name},
                    {"lossless", info.lossless},
                    {"summary", info.summary}});
    if (!as_json) fmt::print("{:>5}  {:<18} {}\n", info.id, info.name, info.summary);
  }
  if (as_json) fmt::print("{}\n", list.dump(2, ' ', false, Json::error_handler_t::replace));
}

// Every codec with its default settings, and a few other rates for those that have a choice.
std::vector<std::string> DefaultSpecs(const CodecRegistry& registry) {
  const std::map<std::string, std::vector<std::string>> variants = {
      {"quant", {"quant", "quant:block=auto", "quant:axis=0,bits=4", "quant:bits=4,block=64"}},
      {"entropy",
       {"entropy:bits=4", "entropy:bits=2", "entropy:bits=1", "entropy:bits=0.5",
        "entropy:bits=0.25"}},
      {"lowrank", {"lowrank:bits=1", "lowrank:bits=0.5", "lowrank:bits=0.25", "lowrank:bits=0.1"}}};
  std::vector<std::string> specs;
  for (const CodecInfo& info : registry.List()) {
    const auto found = variants.find(info.name);
    if (found != variants.end()) {
      specs.insert(specs.end(), found->second.begin(), found->second.end());
    } else if (ParseCodecSpec(info.name, registry).ok()) {  // A plug-in may need settings.
      specs.push_back(info.name);
    }
  }
  return specs;
}

}  // namespace

Status Run(const CodecsArguments& arguments) {
  CodecRegistry registry;
  for (const std::string& plugin : arguments.plugins) RETURN_IF_ERROR(registry.Load(plugin));
  if (!arguments.model) {
    PrintRegistry(registry, arguments.json);
    return {};
  }
  std::vector<Trial> trials;
  for (const std::string& text :
       arguments.specs.empty() ? DefaultSpecs(registry) : arguments.specs) {
    ASSIGN_OR_RETURN(trials.emplace_back().spec, ParseCodecSpec(text, registry));
  }
  RETURN_IF_ERROR(RunTrials(arguments, trials));
  arguments.json ? PrintJson(trials) : PrintTable(trials, arguments.layers);
  return {};
}

}  // namespace fedpress::cli
