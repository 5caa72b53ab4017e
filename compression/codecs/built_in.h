// The built-in codecs, one file each. docs/formats.md gives their bytes.

#ifndef FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_
#define FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_

#include <memory>

#include "core/bytes.h"
#include "core/errors.h"
#include "fedpress/codec.h"
#include "schema/compress_type_generated.h"

namespace fedpress {

std::shared_ptr<const Codec> MakeNoneCodec();
std::shared_ptr<const Codec> MakeQuantCodec();

constexpr CodecId IdOf(schema::CompressType type) { return static_cast<CodecId>(type); }

inline Status CheckEncodedSize(ByteView encoded, size_t expected) {
  if (encoded.size() == expected) return {};
  return DataLoss("expected a chunk of {} bytes, got {}", expected, encoded.size());
}

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_
