// Codecs from shared libraries: the other side of fedpress/codec_plugin.h.

#include <cstring>
#include <limits>
#include <vector>

#include "core/bytes.h"
#include "core/errors.h"
#include "core/shared_library.h"
#include "fedpress/codec_registry.h"
#include "fedpress/codec_table.h"

namespace fedpress {
namespace {

std::string ToString(const FedpressCodecText& text) {
  return {text.text, ::strnlen(text.text, sizeof(text.text))};
}

// Calls one of the table's functions, whose last argument is the error.
template <typename Function, typename... Args>
Status Call(Function function, Args... args) {
  FedpressCodecText error{};
  return function(args..., &error) ? Status() : InvalidArgument("{}", ToString(error));
}

FedpressCodecChunk ToC(const Chunk& chunk) {
  return {static_cast<uint8_t>(chunk.dtype), chunk.shape.size(), chunk.shape.data(), chunk.first,
          chunk.count};
}

// Calls `use` with the settings as C sees them.
template <typename Use>
Status WithSettings(const CodecParams& params, Use use) {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : params.values()) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  const FedpressCodecSettings settings{keys.size(), keys.data(), values.data()};
  return use(&settings);
}

class LoadedEncoder final : public ChunkEncoder {
 public:
  LoadedEncoder(const FedpressCodecTable& table, FedpressCodecPlan plan)
      : table_(table), plan_(plan), owner_(plan.handle, table.free_plan) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const FedpressCodecChunk place = ToC(chunk);
    size_t size = out.size();
    RETURN_IF_ERROR(Call(table_.encode, plan_.handle, &place, out.data(), &size));
    return size;
  }

  double ErrorBound() const override { return plan_.error_bound; }
  double ResidualLimit() const override { return plan_.residual_limit; }

 private:
  const FedpressCodecTable& table_;
  FedpressCodecPlan plan_;
  std::unique_ptr<void, void (*)(void*)> owner_;
};

class LoadedCodec final : public Codec {
 public:
  explicit LoadedCodec(const FedpressCodecTable& table) : table_(table) {}

  CodecInfo Info() const override {
    return {table_.id, table_.name, table_.summary, table_.lossless};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    FedpressCodecTraits traits{};
    RETURN_IF_ERROR(WithSettings(
        params, [&](auto* settings) { return Call(table_.check, settings, &traits); }));
    return CodecTraits{traits.unbiased, traits.updates_only, ToString(traits.unfit_for_training)};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    constexpr double kNoLimit = std::numeric_limits<double>::infinity();
    const FedpressCodecChunk whole =
        ToC({input.dtype, input.shape, 0, input.bytes.size() / SizeOf(input.dtype)});
    FedpressCodecPlan plan{nullptr, kNoLimit, kNoLimit};
    RETURN_IF_ERROR(WithSettings(params, [&](auto* settings) {
      return Call(table_.plan, settings, &whole, input.bytes.data(), input.seed, input.state.data(),
                  &plan);
    }));
    return std::make_unique<LoadedEncoder>(table_, plan);
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    const FedpressCodecChunk place = ToC(chunk);
    return Call(table_.decode, &place, encoded.data(), encoded.size(), out.data());
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    if (table_.validate == nullptr) return Codec::Validate(chunk, encoded);
    const FedpressCodecChunk place = ToC(chunk);
    return Call(table_.validate, &place, encoded.data(), encoded.size());
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    if (table_.accumulate == nullptr) return Codec::Accumulate(chunk, encoded, weight, sum);
    const FedpressCodecChunk place = ToC(chunk);
    return Call(table_.accumulate, &place, encoded.data(), encoded.size(), weight, sum.data());
  }

 private:
  const FedpressCodecTable& table_;
};

Result<const FedpressCodecTable*> TableFrom(void* function) {
  const auto get = reinterpret_cast<decltype(&FedpressGetCodecTable)>(function);
  const FedpressCodecTable* table = get != nullptr ? get() : nullptr;
  if (table == nullptr) {
    return InvalidArgument("it offers no codec; a plug-in's source needs FEDPRESS_EXPORT_CODEC");
  }
  if (table->interface_version != FEDPRESS_CODEC_INTERFACE_VERSION) {
    return FailedPrecondition(
        "it was built for codec interface version {}, and this fedpress has version {}",
        table->interface_version, FEDPRESS_CODEC_INTERFACE_VERSION);
  }
  if (table->name == nullptr || table->summary == nullptr || table->check == nullptr ||
      table->plan == nullptr || table->free_plan == nullptr || table->encode == nullptr ||
      table->decode == nullptr) {
    return InvalidArgument("its table lacks a required member");
  }
  return table;
}

}  // namespace

Status CodecRegistry::Load(const std::filesystem::path& library) {
  ASSIGN_OR_RETURN(void* function,
                   Within(LoadSymbol(library, "FedpressGetCodecTable"), "cannot load a plug-in"));
  ASSIGN_OR_RETURN(const FedpressCodecTable* table,
                   Within(TableFrom(function), "plug-in {}", ToUtf8(library)));
  return Within(Add(std::make_shared<LoadedCodec>(*table)), "plug-in {}", ToUtf8(library));
}

}  // namespace fedpress
