#ifndef FEDPRESS_TESTS_FEDERATION_WRAPPED_SIGN_CODEC_H_
#define FEDPRESS_TESTS_FEDERATION_WRAPPED_SIGN_CODEC_H_

#include <memory>

#include "core/bytes.h"
#include "examples/sign_codec/sign_codec.h"

namespace fedpress {

// The example's codec, of which a test may override a part.
class WrappedSignCodec : public Codec {
 public:
  CodecInfo Info() const override { return sign_.Info(); }
  Result<CodecTraits> Check(const CodecParams& params) const override {
    return sign_.Check(params);
  }
  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    return sign_.Plan(params, input);
  }
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    return sign_.Decode(chunk, encoded, out);
  }

 private:
  example::SignCodec sign_;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_FEDERATION_WRAPPED_SIGN_CODEC_H_
