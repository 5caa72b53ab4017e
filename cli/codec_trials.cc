#include "cli/codec_trials.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "compression/chunking.h"
#include "compression/codecs/low_rank.h"
#include "compression/frame.h"
#include "compression/low_rank/budget.h"
#include "core/errors.h"
#include "core/model_file.h"
#include "core/numeric.h"
#include "core/text.h"
#include "server/config/job_tensors.h"

namespace fedpress::cli {
namespace {

using Clock = std::chrono::steady_clock;

double Lap(Clock::time_point& since) {
  const Clock::time_point now = Clock::now();
  return std::chrono::duration<double>(now - std::exchange(since, now)).count();
}

// One tensor to try the codecs on.
struct Subject {
  TensorType type() const {
    return base ? WithDType(tensor.type, MasterDType(tensor.type.dtype())) : tensor.type;
  }

  // Aligned, in type().
  ByteView Read(Buffer& memory) const {
    const DType dtype = type().dtype();
    Convert(tensor.type.dtype(), tensor.bytes, dtype, memory.Reset(type().bytes()));
    if (!base) return memory.bytes();
    Buffer before(memory.size());
    Convert(base->type.dtype(), base->bytes, dtype, before.bytes());
    Subtract(dtype, memory.bytes(), before.bytes());
    return memory.bytes();
  }

  std::string name;
  TensorView tensor;
  std::optional<TensorView> base;
};

Result<std::vector<Subject>> SubjectsIn(const ModelView& model, const ModelView& base,
                                        const CodecsArguments& arguments) {
  std::vector<Subject> subjects;
  for (const auto& [name, tensor] : model.tensors) {
    // A job would send the others lossless, or not at all.
    if (!IsFloating(tensor.type.dtype()) ||
        tensor.type.elements() < std::max<uint64_t>(arguments.min_elements, 1) ||
        !CheckFinite(tensor.type.dtype(), tensor.bytes).ok()) {
      continue;
    }
    subjects.push_back({name, tensor});
    if (!arguments.minus) continue;
    const auto found = base.tensors.find(name);
    if (found == base.tensors.end() || found->second.type.shape() != tensor.type.shape() ||
        !IsFloating(found->second.type.dtype())) {
      return InvalidArgument("{} has no tensor {} like the {} in {}", *arguments.minus,
                             Quoted(name), tensor.type.ToString(), arguments.model.value());
    }
    subjects.back().base = found->second;
    // Buffers would travel lossless, and what has not changed at all is taken to be frozen.
    if (!IsTrainableByDefault(name, model) || !IsTrainableByDefault(name, base) ||
        AsText(tensor.bytes) == AsText(found->second.bytes))
      subjects.pop_back();
  }
  if (!subjects.empty()) return subjects;
  if (arguments.minus) {
    return InvalidArgument("no trainable tensor of {} elements or more differs between {} and {}",
                           arguments.min_elements, arguments.model.value(), *arguments.minus);
  }
  return InvalidArgument(
      "{} has no finite floating tensor of {} elements or more; see --min-elements",
      arguments.model.value(), arguments.min_elements);
}

// Decodes what `encode` gives for each chunk, and compares that with `values`.
Result<Measure> Compare(const CodecSpec& spec, const TensorType& type, ByteView values,
                        const ChunkReader& encode) {
  Measure measure{.values = static_cast<double>(type.elements())};
  Prelude prelude;
  thread_local Buffer decoded;
  thread_local Buffer before;
  thread_local Buffer after;
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    const Chunk chunk = CodedChunkAt(type, index, spec.info);
    Clock::time_point since = Clock::now();
    ASSIGN_OR_RETURN(const ByteView payload, encode(index));
    measure.encode_seconds += Lap(since);
    ASSIGN_OR_RETURN(const Codec* decoder, prelude.Next(spec, chunk, payload));
    RETURN_IF_ERROR(decoder->Decode(chunk, payload, decoded.Reset(chunk.decoded_bytes())));
    measure.decode_seconds += Lap(since);

    measure.bytes += static_cast<double>(SerializeRecord({0, index, spec.info.id, payload}).size());
    const std::span<double> input = before.ResetAs<double>(chunk.count);
    const std::span<double> output = after.ResetAs<double>(chunk.count);
    Convert(type.dtype(), Slice(values, type.dtype(), chunk), DType::kF64, before.bytes());
    Convert(chunk.dtype, decoded.bytes(), DType::kF64, after.bytes());
    for (size_t i = 0; i < chunk.count; ++i) {
      measure.squared_error += (output[i] - input[i]) * (output[i] - input[i]);
      measure.squared_norm += input[i] * input[i];
    }
  }
  return measure;
}

Result<Measure> TryAlone(const CodecSpec& spec, const TensorType& type, ByteView values) {
  Clock::time_point since = Clock::now();
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(spec, {type, type.dtype(), values}));
  const double planning = Lap(since);
  ASSIGN_OR_RETURN(Measure measure, Compare(spec, type, values,
                                            [&](uint32_t index) { return encoder.Encode(index); }));
  measure.encode_seconds += planning;
  return measure;
}

// As in a job, the tensors share one budget. Each is charged its share of the time.
Status TryTogether(const std::vector<Subject>& subjects, Trial& trial) {
  std::vector<low_rank::Source> sources;
  double values = 0;
  double reading = 0;
  for (const Subject& subject : subjects) {
    values += static_cast<double>(subject.type().elements());
    sources.push_back({subject.name, subject.type(), 0, [&](Buffer& memory) {
                         Clock::time_point since = Clock::now();
                         const ByteView read = subject.Read(memory);
                         reading += Lap(since);
                         return read;
                       }});
  }
  Clock::time_point since = Clock::now();
  ASSIGN_OR_RETURN(const auto coded,
                   low_rank::EncodeWithinBudget(sources, BudgetBitsOf(trial.spec)));
  const double seconds = Lap(since) - reading;
  Buffer memory;
  for (size_t i = 0; i < subjects.size(); ++i) {
    const auto payload = [&](uint32_t index) { return AsBytes(coded[i].payloads[index]); };
    ASSIGN_OR_RETURN(Measure measure,
                     Compare(trial.spec, subjects[i].type(), subjects[i].Read(memory), payload));
    measure.encode_seconds = seconds * measure.values / values;
    trial.layers.emplace_back(subjects[i].name, measure);
  }
  return {};
}

}  // namespace

Status RunTrials(const CodecsArguments& arguments, std::vector<Trial>& trials) {
  ASSIGN_OR_RETURN(const MappedModel model, MapModel(Path(arguments.model.value())));
  ASSIGN_OR_RETURN(const MappedModel base,
                   arguments.minus ? MapModel(Path(*arguments.minus)) : MappedModel());
  ASSIGN_OR_RETURN(const std::vector<Subject> subjects, SubjectsIn(model, base, arguments));
  Buffer memory;
  for (const Subject& subject : subjects) {
    const ByteView values = subject.Read(memory);
    for (Trial& trial : trials) {
      if (!trial.failure.ok() || IsLowRank(trial.spec)) continue;
      const Result<Measure> measure = TryAlone(trial.spec, subject.type(), values);
      trial.failure = Within(measure.status(), "tensor {}", Quoted(subject.name));
      if (measure.ok()) trial.layers.emplace_back(subject.name, *measure);
    }
  }
  for (Trial& trial : trials) {
    if (IsLowRank(trial.spec)) trial.failure = TryTogether(subjects, trial);
    for (const auto& [name, measure] : trial.layers) trial.total.Add(measure);
  }
  return {};
}

}  // namespace fedpress::cli
