// Frames, and the encoded tensors and manifests that are made of or describe them.

#include "compression/frame.h"
#include "compression/manifest.h"
#include "fedpress/encoded_tensor.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {

void Fuzz(ByteView input) {
  static const CodecRegistry registry;
  for (ByteView rest = input; !rest.empty();) {
    const size_t before = rest.size();
    if (!TakeRecord(rest).ok()) break;
    Require(rest.size() < before);
  }
  if (const Result<Manifest> manifest = ParseManifest(input, registry); manifest.ok()) {
    Require(ParseManifest(AsBytes(SerializeManifest(*manifest)), registry).ok());
    for (const ManifestEntry& entry : *manifest) entry.MasterType();
  }
  const Result<EncodedTensor> tensor = EncodedTensor::Parse(input, registry);
  if (tensor.ok() && tensor->type().bytes() < 1 << 22) std::ignore = tensor->Decode();
}

std::vector<std::string> Seeds() {
  std::vector<float> values = {1, -2, 0.5F, 8};
  const Tensor tensor = *Tensor::Borrow({2, 2}, std::span(values));
  std::vector<std::string> seeds;
  Manifest manifest;
  for (const CodecInfo& codec : CodecRegistry().List()) {
    const EncodedTensor encoded = *EncodedTensor::Encode(tensor, codec.name);
    seeds.emplace_back(AsText(encoded.bytes()));
    seeds.emplace_back(AsText(*encoded.ChunkBytes(0, 4)));
    const SharedSpec spec = Shared(*ParseCodecSpec(codec.name, {}));
    manifest.push_back(
        {{codec.name, tensor.type(), Role::kTrainable, {"tied"}}, spec, spec, 1, 2, spec});
    seeds.push_back(SerializeManifest({manifest.back()}));
  }
  return seeds;
}

}  // namespace fedpress
