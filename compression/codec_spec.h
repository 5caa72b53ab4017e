// Codecs as people write them: `name` or `name:key=value,key=value`.

#ifndef FEDPRESS_COMPRESSION_CODEC_SPEC_H_
#define FEDPRESS_COMPRESSION_CODEC_SPEC_H_

#include <memory>
#include <string>
#include <string_view>

#include "fedpress/codec_registry.h"

namespace fedpress {

inline constexpr size_t kMaxSpecBytes = 256;

// A codec with settings that it has accepted.
struct CodecSpec {
  std::shared_ptr<const Codec> codec;
  CodecInfo info;
  CodecParams params;
  CodecTraits traits;
  std::string text;  // In lower case, without spaces, with its keys sorted.

  bool NeedsErrorFeedback() const { return !info.lossless && !traits.unbiased; }
};

// A spec takes some hundred bytes, so the tensors that have the same one share it.
using SharedSpec = std::shared_ptr<const CodecSpec>;

inline SharedSpec Shared(CodecSpec spec) {
  return std::make_shared<const CodecSpec>(std::move(spec));
}

// Letter case and spaces around the parts do not matter.
Result<CodecSpec> ParseCodecSpec(std::string_view text, const CodecRegistry& registry);

// An upload codec as a manifest states it. A client refuses a manifest with a setting that it does
// not know, so those that came after the first release are left out, and travel in the task.
CodecSpec ForManifest(CodecSpec spec);

// `none`, which every end has.
const CodecSpec& NoCompression();

// Fails with the nearest name that the registry has.
Result<std::shared_ptr<const Codec>> FindCodec(std::string_view name,
                                               const CodecRegistry& registry);

// Whether `word` can be a codec's name or a setting's key.
bool IsSpecWord(std::string_view word);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODEC_SPEC_H_
