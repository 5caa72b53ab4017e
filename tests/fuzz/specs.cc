// What people type: codec specs, durations and addresses. A spec that is taken must be usable.

#include "compression/chunking.h"
#include "core/address.h"
#include "core/text.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {

void Fuzz(ByteView input) {
  static const CodecRegistry registry;
  const std::string_view text = AsText(input);
  std::ignore = ParseDuration(text);
  if (const Result<Address> address = Address::Parse(text); address.ok())
    Require(Address::Parse(address->ToString()).ok());
  Require(Quoted(text).find_first_of("\n\r\x1b") == std::string::npos);

  const Result<CodecSpec> spec = ParseCodecSpec(text, registry);
  if (!spec.ok()) return;
  Require(ParseCodecSpec(spec->text, registry)->text == spec->text);
  Require(ParseCodecSpec(ForManifest(*spec).text, registry).ok());
  const std::array<float, 6> values = {0, 1, -3, 1e-3F, 250, 7};
  const TensorType type = *TensorType::Of(DType::kF32, {2, 3});
  const auto encoder = TensorEncoder::Plan(*spec, {type, DType::kF32, BytesOf(values)});
  if (!encoder.ok()) return;
  if (const Result<ByteView> payload = encoder->Encode(0); payload.ok()) {
    Require(spec->codec->Validate(encoder->chunk(0), *payload).ok());
  }
}

std::vector<std::string> Seeds() {
  return {"quant:bits=4,axis=0",
          "Quant : block=64",
          "quant:block=auto,zero=exact",
          "bf16:round=truncate",
          "threshold:value=0.001,limit=5000,form=sparse",
          "threshold:start=1e-4",
          "diff_sparse_quant:rate=0.4",
          "topk:rate=0.01",
          "entropy:bits=0.5",
          "zstd",
          "1h 30.5m",
          "[::1]:7878"};
}

}  // namespace fedpress
