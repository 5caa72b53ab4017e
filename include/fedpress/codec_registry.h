#ifndef FEDPRESS_CODEC_REGISTRY_H_
#define FEDPRESS_CODEC_REGISTRY_H_

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "fedpress/codec.h"
#include "fedpress/status.h"

namespace fedpress {

// The codecs that one end of the wire has. A plain value: copies share the codec objects.
class CodecRegistry {
 public:
  // Holds the built-in codecs.
  CodecRegistry();

  // Adds a codec of your own. Fails if its id is below kFirstPluginCodecId, or its id or name is
  // taken.
  Status Add(std::shared_ptr<const Codec> codec);

  // The same for a shared library (see fedpress/codec_plugin.h), which stays loaded for good. It
  // runs with all the rights of this process.
  Status Load(const std::filesystem::path& library);

  // Null if there is none. Names match in any letter case.
  std::shared_ptr<const Codec> Find(CodecId id) const;
  std::shared_ptr<const Codec> Find(std::string_view name) const;

  // In order of id.
  std::vector<CodecInfo> List() const;

 private:
  struct Entry;
  std::vector<std::shared_ptr<const Entry>> entries_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CODEC_REGISTRY_H_
