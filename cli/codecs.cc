// fedpress codecs

#include <algorithm>
#include <chrono>
#include <cmath>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "compression/chunking.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "core/model_file.h"
#include "core/numeric.h"
#include "core/text.h"

namespace fedpress::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

// What one codec did to one tensor, or to several.
struct Measure {
  void Add(const Measure& other) {
    values += other.values;
    bytes += other.bytes;
    squared_error += other.squared_error;
    squared_norm += other.squared_norm;
    encode_seconds += other.encode_seconds;
    decode_seconds += other.decode_seconds;
  }

  double BitsPerValue() const { return 8 * bytes / values; }
  double RelativeError() const { return squared_error == 0 ? 0 : squared_error / squared_norm; }

  double values = 0;
  double bytes = 0;  // Of chunk records, as they travel.
  double squared_error = 0;
  double squared_norm = 0;
  double encode_seconds = 0;
  double decode_seconds = 0;
};

struct Trial {
  CodecSpec spec;
  Measure total;
  std::vector<std::pair<std::string, Measure>> layers;
  Status failure;
};

double Lap(Clock::time_point& since) {
  const Clock::time_point now = Clock::now();
  return std::chrono::duration<double>(now - std::exchange(since, now)).count();
}

// Encodes and decodes one tensor. `values` must be aligned for its type.
Result<Measure> Try(const CodecSpec& spec, const TensorType& type, ByteView values) {
  const DType dtype = type.dtype();
  Measure measure{.values = static_cast<double>(type.elements())};
  Clock::time_point since = Clock::now();
  ASSIGN_OR_RETURN(const TensorEncoder encoder, TensorEncoder::Plan(spec, {type, dtype, values}));
  measure.encode_seconds = Lap(since);
  thread_local Buffer decoded;
  thread_local Buffer before;
  thread_local Buffer after;
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    const Chunk chunk = encoder.chunk(index);
    Lap(since);
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    measure.encode_seconds += Lap(since);
    RETURN_IF_ERROR(spec.codec->Decode(chunk, payload, decoded.Reset(chunk.decoded_bytes())));
    measure.decode_seconds += Lap(since);

    measure.bytes += static_cast<double>(SerializeRecord({0, index, spec.info.id, payload}).size());
    const std::span<double> input = before.ResetAs<double>(chunk.count);
    const std::span<double> output = after.ResetAs<double>(chunk.count);
    Convert(dtype, Slice(values, dtype, chunk), DType::kF64, before.bytes());
    Convert(chunk.dtype, decoded.bytes(), DType::kF64, after.bytes());
    for (size_t i = 0; i < chunk.count; ++i) {
      measure.squared_error += (output[i] - input[i]) * (output[i] - input[i]);
      measure.squared_norm += input[i] * input[i];
    }
  }
  return measure;
}

Result<std::vector<Trial>> TryAll(const CodecsArguments& arguments, std::vector<Trial> trials) {
  ASSIGN_OR_RETURN(const MappedModel model, MapModel(Path(arguments.model.value())));
  Buffer aligned;
  for (const auto& [name, tensor] : model.tensors) {
    // A job would send the others lossless, or not at all.
    if (!IsFloating(tensor.type.dtype()) ||
        tensor.type.elements() < std::max<uint64_t>(arguments.min_elements, 1) ||
        !CheckFinite(tensor.type.dtype(), tensor.bytes).ok()) {
      continue;
    }
    std::ranges::copy(tensor.bytes, aligned.Reset(tensor.bytes.size()).begin());
    for (Trial& trial : trials) {
      if (!trial.failure.ok()) continue;
      const Result<Measure> measure = Try(trial.spec, tensor.type, aligned.bytes());
      trial.failure = Within(measure.status(), "tensor {}", Quoted(name));
      if (!measure.ok()) continue;
      trial.total.Add(*measure);
      trial.layers.emplace_back(name, *measure);
    }
  }
  if (!aligned.empty()) return trials;
  return InvalidArgument(
      "{} has no finite floating tensor of {} elements or more; see --min-elements",
      *arguments.model, arguments.min_elements);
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
        "entropy:bits=0.25"}}};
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
  ASSIGN_OR_RETURN(trials, TryAll(arguments, std::move(trials)));
  arguments.json ? PrintJson(trials) : PrintTable(trials, arguments.layers);
  return {};
}

}  // namespace fedpress::cli
