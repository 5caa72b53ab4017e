// The codecs of a job whose file names none.

#ifndef FEDPRESS_SERVER_JOB_DEFAULT_CODECS_H_
#define FEDPRESS_SERVER_JOB_DEFAULT_CODECS_H_

#include "server/job/job_config.h"

namespace fedpress {

inline CodecList DefaultDownloadCodecs(const CodecRegistry& registry) {
  return {*ParseCodecSpec("quant", registry), NoCompression()};
}

inline CodecList DefaultUploadCodecs(const CodecRegistry& registry) {
  return {*ParseCodecSpec("quant", registry), NoCompression()};
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_DEFAULT_CODECS_H_
