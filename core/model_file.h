// Models in files, without holding them in memory.

#ifndef FEDPRESS_CORE_MODEL_FILE_H_
#define FEDPRESS_CORE_MODEL_FILE_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/safetensors_format.h"

namespace fedpress {

// A view together with the mappings that it points into. Copies share them.
struct MappedModel : ModelView {
  struct Checksum {
    Path file;
    Mapping mapping;
    uint64_t value;
  };

  // A mapping shows whatever its file holds now. These two tell whether that is still what it held
  // when it was known to be sound. The second fails with kDataLoss, naming the file.
  void TakeChecksums();
  Status CheckUnchanged() const;

  std::vector<Mapping> mappings;
  std::vector<Path> files;  // The safetensors files, shards included.
  std::vector<Checksum> checksums;
};

// Opens safetensors files, or index.json files that name shards, as one model.
Result<MappedModel> MapModel(std::span<const Path> paths);
inline Result<MappedModel> MapModel(const Path& path) { return MapModel(std::span(&path, 1)); }

// A safetensors file that is filled piece by piece and then published.
class ModelWriter {
 public:
  // Takes the whole file's disk space at once.
  static Result<ModelWriter> Create(const Path& path, std::map<std::string, TensorType> types,
                                    const Metadata& metadata = {});

  // Writes `values` from element `first` of a tensor, converting from `dtype` to the tensor's.
  // Threads may write different ranges at once.
  Status Write(const std::string& name, uint64_t first, DType dtype, ByteView values) const;

  Status Write(const std::string& name, const TensorView& whole) const {
    return Write(name, 0, whole.type.dtype(), whole.bytes);
  }

  DraftFile& draft() { return draft_; }

 private:
  ModelWriter(DraftFile draft, std::map<std::string, TensorType> types, SafetensorsLayout layout)
      : draft_(std::move(draft)), types_(std::move(types)), layout_(std::move(layout)) {}

  DraftFile draft_;
  std::map<std::string, TensorType> types_;
  SafetensorsLayout layout_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_MODEL_FILE_H_
