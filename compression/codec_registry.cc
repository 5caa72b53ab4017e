#include "fedpress/codec_registry.h"

#include <algorithm>

#include "compression/codec_spec.h"
#include "compression/codecs/built_in.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

struct CodecRegistry::Entry {
  CodecInfo info;
  std::shared_ptr<const Codec> codec;
};

CodecRegistry::CodecRegistry() {
  for (const auto& codec : {MakeNoneCodec(), MakeDiffSparseQuantCodec(), MakeQuantCodec(),
                            MakeFp16Codec(), MakeBf16Codec(), MakeThresholdCodec(), MakeTopKCodec(),
                            MakeEntropyCodec(), MakeZstdCodec(), MakeLowRankCodec()}) {
    entries_.push_back(std::make_shared<Entry>(Entry{codec->Info(), codec}));
  }
}

Status CodecRegistry::Add(std::shared_ptr<const Codec> codec) {
  if (codec == nullptr) return InvalidArgument("cannot add a null codec");
  const CodecInfo info = codec->Info();
  if (!IsSpecWord(info.name)) {
    return InvalidArgument(
        "a codec's name must be lower-case letters, digits and underscores, got {}",
        Quoted(info.name));
  }
  if (info.id < kFirstPluginCodecId) {
    return InvalidArgument("codec \"{}\" has id {}, but ids below {} are kept for built-in codecs",
                           info.name, info.id, kFirstPluginCodecId);
  }
  for (const auto& entry : entries_) {
    if (entry->info.id == info.id || entry->info.name == info.name) {
      return InvalidArgument(R"(codec "{}" (id {}) has the same {} as codec "{}" (id {}))",
                             info.name, info.id, entry->info.id == info.id ? "id" : "name",
                             entry->info.name, entry->info.id);
    }
  }
  entries_.push_back(std::make_shared<Entry>(Entry{info, std::move(codec)}));
  return {};
}

std::shared_ptr<const Codec> CodecRegistry::Find(CodecId id) const {
  for (const auto& entry : entries_) {
    if (entry->info.id == id) return entry->codec;
  }
  return nullptr;
}

std::shared_ptr<const Codec> CodecRegistry::Find(std::string_view name) const {
  const std::string lower = Lowercase(name);
  for (const auto& entry : entries_) {
    if (entry->info.name == lower) return entry->codec;
  }
  return nullptr;
}

std::vector<CodecInfo> CodecRegistry::List() const {
  std::vector<CodecInfo> list;
  list.reserve(entries_.size());
  for (const auto& entry : entries_) list.push_back(entry->info);
  std::ranges::sort(list, {}, &CodecInfo::id);
  return list;
}

}  // namespace fedpress
