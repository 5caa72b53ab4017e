// Codec speed, for a tensor of ResNet-18's size. Times mean little from one machine
// to the next, so the run ends with each as a ratio to a memcpy of the same floats.

#include <cstring>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "compression/chunking.h"
#include "tests/support/scalar_quant.h"

namespace fedpress {
namespace {

constexpr int64_t kRows = 2924;
constexpr int64_t kColumns = 4000;
constexpr size_t kValues = kRows * kColumns;  // 11.7 million.

// Heavy-tailed, as real updates are.
const std::vector<float>& Values() {
  static const std::vector<float> values = [] {
    std::mt19937_64 random(1);
    std::exponential_distribution<float> magnitude(1000);
    std::vector<float> drawn(kValues);
    for (float& value : drawn) value = (random() % 2 == 0 ? 1.0F : -1.0F) * magnitude(random);
    return drawn;
  }();
  return values;
}

// Each of a benchmark's threads has a tensor of its own, as the server's do, and so its share.
std::span<const float> ShareOf(const benchmark::State& state) {
  const size_t count = kValues / static_cast<size_t>(state.threads());
  return std::span(Values()).subspan(count * static_cast<size_t>(state.thread_index()), count);
}

// A tensor, planned and encoded into one array.
class Encoding {
 public:
  Encoding(const std::string& spec, std::span<const float> values)
      : spec_(*ParseCodecSpec(spec, CodecRegistry())), values_(values) {
    Encode();
  }

  void Encode() {
    const TensorEncoder encoder =
        *TensorEncoder::Plan(spec_, {type_, DType::kF32, std::as_bytes(values_)});
    payloads_.clear();
    MutableBytes room = bytes_;
    for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
      const size_t size = *encoder.plan().Encode(encoder.chunk(index), room.first(kMaxChunkBytes));
      payloads_.emplace_back(room.first(size));
      room = room.subspan((size + 15) / 16 * 16);
    }
  }

  template <typename Visitor>
  void ForEachChunk(Visitor visit) const {
    for (uint32_t index = 0; index < payloads_.size(); ++index) {
      const Status status = visit(*spec_.codec, ChunkAt(type_, index), payloads_[index]);
      if (!status.ok()) throw std::runtime_error(status.message());
    }
  }

 private:
  CodecSpec spec_;
  std::span<const float> values_;
  TensorType type_ = *TensorType::Of(DType::kF32, {std::ssize(values_) / kColumns, kColumns});
  std::vector<std::byte> bytes_ = std::vector<std::byte>(type_.bytes() + 2 * kMaxChunkBytes);
  std::vector<ByteView> payloads_;
};

template <typename Work>
void Repeat(benchmark::State& state, Work work) {
  for ([[maybe_unused]] const auto iteration : state) {
    work();
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * std::ssize(ShareOf(state)));
}

void Memcpy(benchmark::State& state) {
  const std::span<const float> values = ShareOf(state);
  std::vector<float> copy(values.size());
  benchmark::DoNotOptimize(copy.data());
  Repeat(state, [&] { std::memcpy(copy.data(), values.data(), values.size_bytes()); });
}

void ScalarQuant(benchmark::State& state) {
  std::vector<int8_t> codes(Values().size());
  benchmark::DoNotOptimize(codes.data());
  Repeat(state, [&] {
    scalar::Quantize(Values(), kernels::QuantGrid::Spanning(scalar::MinMax(Values()), 8), codes);
  });
}

void Encode(benchmark::State& state, const std::string& spec) {
  Encoding encoding(spec, ShareOf(state));
  Repeat(state, [&] { encoding.Encode(); });
}

void Decode(benchmark::State& state, const std::string& spec) {
  const Encoding encoding(spec, ShareOf(state));
  std::vector<std::byte> decoded(kValues * sizeof(float));
  Repeat(state, [&] {
    encoding.ForEachChunk([&](const Codec& codec, const Chunk& chunk, ByteView payload) {
      return codec.Decode(chunk, payload, Slice(std::span(decoded), DType::kF32, chunk));
    });
  });
}

// As the server's fold does it, into one chunk's sum at a time.
void Accumulate(benchmark::State& state, const std::string& spec) {
  const Encoding encoding(spec, ShareOf(state));
  std::vector<double> sum(kChunkElements);
  Repeat(state, [&] {
    encoding.ForEachChunk([&](const Codec& codec, const Chunk& chunk, ByteView payload) {
      return codec.Accumulate(chunk, payload, 600, std::span(sum).first(chunk.count));
    });
  });
}

class RatioReporter : public benchmark::ConsoleReporter {
 public:
  RatioReporter() : ConsoleReporter(OO_Tabular) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    ConsoleReporter::ReportRuns(runs);
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration || run.aggregate_name == "median") {
        // The library divides the time by the iterations of all threads.
        times_[run.run_name.function_name] =
            run.GetAdjustedRealTime() * static_cast<double>(run.threads);
      }
    }
  }

  void Finalize() override {
    if (!times_.contains("memcpy")) return;
    fmt::print("\nTime, as a multiple of memcpy's:\n");
    for (const auto& [name, time] : times_)
      fmt::print("  {:<44}{:8.2f}\n", name, time / times_["memcpy"]);
    if (times_.contains("quant/encode") && times_.contains("quant/encode_scalar")) {
      fmt::print("quant encodes {:.1f} times faster than the scalar loop.\n",
                 times_["quant/encode_scalar"] / times_["quant/encode"]);
    }
  }

 private:
  std::map<std::string, double> times_;
};

void RegisterAll() {
  const auto add = [](const std::string& name, const auto&... how) {
    return benchmark::RegisterBenchmark(name.c_str(), how...)
        ->Unit(benchmark::kMillisecond)
        ->UseRealTime();
  };
  add("memcpy", Memcpy);
  add("quant/encode_scalar", ScalarQuant);
  add("memcpy/two_threads", Memcpy)->Threads(2);
  add("quant/encode/two_threads", Encode, std::string("quant"))->Threads(2);
  add("quant/accumulate/two_threads", Accumulate, std::string("quant"))->Threads(2);
  for (const std::string spec :
       {"none", "quant", "quant:block=auto", "quant:axis=0,bits=4", "quant:bits=4,block=64",
        "quant:round=stochastic", "fp16", "bf16", "threshold", "diff_sparse_quant", "topk",
        "entropy:bits=0.5", "entropy:bits=2", "zstd"}) {
    add(spec + "/encode", Encode, spec);
    add(spec + "/decode", Decode, spec);
    add(spec + "/accumulate", Accumulate, spec);
  }
}

}  // namespace
}  // namespace fedpress

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  fedpress::RegisterAll();
  fedpress::RatioReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
  return 0;
}
