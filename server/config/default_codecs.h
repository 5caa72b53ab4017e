// The codecs of a job whose file names none.

#ifndef FEDPRESS_SERVER_CONFIG_DEFAULT_CODECS_H_
#define FEDPRESS_SERVER_CONFIG_DEFAULT_CODECS_H_

#include "server/config/job_config.h"

namespace fedpress {

// Manifests state both as plain `quant`, as they did in the first release. So a relay of that
// release agrees with its root on the manifest, and a client can move between them in mid-task.
inline constexpr const char* kDefaultDownloadSpec = "quant:block=auto";
inline constexpr const char* kDefaultUploadSpec = "quant:zero=exact";

inline CodecList DefaultDownloadCodecs(const CodecRegistry& registry) {
  return {*ParseCodecSpec(kDefaultDownloadSpec, registry), NoCompression()};
}

inline CodecList DefaultUploadCodecs(const CodecRegistry& registry) {
  return {*ParseCodecSpec(kDefaultUploadSpec, registry), NoCompression()};
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_DEFAULT_CODECS_H_
