// The safetensors layout: a 64-bit header length, a JSON header, then the tensors' bytes.

#ifndef FEDPRESS_CORE_SAFETENSORS_FORMAT_H_
#define FEDPRESS_CORE_SAFETENSORS_FORMAT_H_

#include <map>
#include <string>

#include "core/bytes.h"
#include "core/tensor_type.h"

namespace fedpress {

inline constexpr size_t kMaxTensors = 250'000;
inline constexpr size_t kMaxTensorNameBytes = 4096;

using Metadata = std::map<std::string, std::string>;

// A model in someone else's memory.
struct ModelView {
  std::map<std::string, TensorView, std::less<>> tensors;
  Metadata metadata;
};

Status CheckTensorCount(const ModelView& model);

// Checks all that the format's own library checks, and that no name occurs twice. What is past a
// limit is refused as soon as it is met.
Result<ModelView> ParseSafetensors(ByteView file);

// Where everything goes in a file still to be written, so that it can be filled piece by piece.
// Wider dtypes come first, which keeps every tensor aligned.
struct SafetensorsLayout {
  static Result<SafetensorsLayout> Of(const std::map<std::string, TensorType>& types,
                                      const Metadata& metadata);

  std::string header;                       // Starts at byte 0.
  std::map<std::string, uint64_t> offsets;  // From the start of the file.
  uint64_t file_size = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_SAFETENSORS_FORMAT_H_
