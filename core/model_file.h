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

// A mapping shows whatever its file holds now. These tell whether that is still what it held when
// it was known to be sound.
class Checksums {
 public:
  void Take(const Path& file, const Mapping& mapping);
  void Add(const Checksums& others);

  // Fails with kDataLoss, naming the file that has changed.
  Status Check() const;

 private:
  struct Entry {
    Path file;
    Mapping mapping;
    uint64_t checksum;
  };

  std::vector<Entry> entries_;
};

// A view together with the mappings that it points into. Copies share them.
struct MappedModel : ModelView {
  std::vector<Mapping> mappings;
  std::vector<Path> files;  // The safetensors files, shards included.
  Checksums checksums;      // If they have been taken.
};

// Opens safetensors files, or index.json files that name shards, as one model.
Result<MappedModel> MapModel(std::span<const Path> paths);
inline Result<MappedModel> MapModel(const Path& path) { return MapModel(std::span(&path, 1)); }

// A safetensors file that is filled piece by piece and then published.
class ModelWriter {
 public:
  // Takes the whole file's disk space at once.
  static Result<ModelWriter> Create(const Path& path, std::map<std::string, TensorType> types,
                                    const Metadata& metadata = {}, Access access = Access::kShared);

  // Writes `values` from element `first` of a tensor, converting from `dtype` to the tensor's.
  // Threads may write different ranges at once.
  Status Write(const std::string& name, uint64_t first, DType dtype, ByteView values) const;

  Status Write(const std::string& name, const TensorView& whole) const {
    return Write(name, 0, whole.type.dtype(), whole.bytes);
  }

  DraftFile& draft() { return draft_; }

 private:
  // Only what Write needs, since a server holds a writer throughout each round.
  struct Place {
    std::string name;
    DType dtype;
    uint64_t offset;
  };

  ModelWriter(DraftFile draft, std::vector<Place> places)
      : draft_(std::move(draft)), places_(std::move(places)) {}

  DraftFile draft_;
  std::vector<Place> places_;  // In order of name.
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_MODEL_FILE_H_
