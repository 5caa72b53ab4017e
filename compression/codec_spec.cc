#include "compression/codec_spec.h"

#include <vector>

#include "compression/codecs/built_in.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

Result<CodecParams> ParseParams(std::string_view text) {
  CodecParams::Values values;
  while (!Trimmed(text).empty()) {
    const std::string_view setting = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), setting.size() + 1));
    const size_t equals = setting.find('=');
    const std::string_view key = Trimmed(setting.substr(0, equals));
    const std::string_view value =
        equals == std::string_view::npos ? "" : Trimmed(setting.substr(equals + 1));
    if (!IsSpecWord(key) || !CheckPlainName("value", value, kMaxSpecBytes).ok()) {
      return InvalidArgument("expected key=value, got {}", Quoted(setting));
    }
    if (!values.emplace(key, value).second) return InvalidArgument("{} is set twice", key);
  }
  return CodecParams(std::move(values));
}

std::string TextOf(const CodecSpec& spec) {
  std::string text = spec.info.name;
  char separator = ':';
  for (const auto& [key, value] : spec.params.values()) {
    text += fmt::format("{}{}={}", std::exchange(separator, ','), key, value);
  }
  return text;
}

}  // namespace

const CodecSpec& NoCompression() {
  static const auto* const none = new CodecSpec(*ParseCodecSpec("none", CodecRegistry()));
  return *none;
}

bool IsSpecWord(std::string_view word) {
  return !word.empty() &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

Result<std::shared_ptr<const Codec>> FindCodec(std::string_view name,
                                               const CodecRegistry& registry) {
  if (auto codec = registry.Find(Trimmed(name))) return codec;
  std::vector<std::string> names;
  for (const CodecInfo& info : registry.List()) names.push_back(info.name);
  return InvalidArgument("unknown codec {}{}", Quoted(name), Suggestion(name, names));
}

Result<CodecSpec> ParseCodecSpec(std::string_view text, const CodecRegistry& registry) {
  if (text.size() > kMaxSpecBytes) {
    return InvalidArgument("a codec spec may have {} bytes, got {}", kMaxSpecBytes, text.size());
  }
  const std::string lower = Lowercase(text);
  const size_t colon = lower.find(':');
  CodecSpec spec;
  ASSIGN_OR_RETURN(spec.codec, FindCodec(lower.substr(0, colon), registry));
  spec.info = spec.codec->Info();
  if (colon != std::string::npos) {
    ASSIGN_OR_RETURN(spec.params,
                     Within(ParseParams(lower.substr(colon + 1)), "codec {}", Quoted(text)));
  }
  ASSIGN_OR_RETURN(spec.traits, Within(spec.codec->Check(spec.params), "codec {}", Quoted(text)));
  spec.text = TextOf(spec);
  return spec;
}

CodecSpec ForManifest(CodecSpec spec) {
  if (spec.info.id != IdOf(schema::CompressType::QUANT)) return spec;
  spec.params = QuantParamsForManifest(spec.params);
  spec.text = TextOf(spec);
  return spec;
}

}  // namespace fedpress
