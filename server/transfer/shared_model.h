#ifndef FEDPRESS_SERVER_TRANSFER_SHARED_MODEL_H_
#define FEDPRESS_SERVER_TRANSFER_SHARED_MODEL_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model_file.h"

namespace fedpress {

// A mapped model's values, by tensor name. It leaves out the shapes, which the job knows, and its
// copies share one index. So all who serve a version can hold it, however many tensors it has.
// Immutable.
class SharedModel {
 public:
  struct Values {
    DType dtype;
    ByteView bytes;
  };

  SharedModel() = default;
  SharedModel(const MappedModel& model) : SharedModel(model, {}) {}

  // The tensors of `overlay` take the place of those with the same names.
  SharedModel(const MappedModel& model, const MappedModel& overlay);

  std::optional<Values> Find(std::string_view name) const;
  Values At(std::string_view name) const { return Find(name).value(); }
  const Checksums& checksums() const { return index_->checksums; }

 private:
  struct Entry {
    std::string_view name;
    Values values;
  };

  struct Index {
    std::string names;           // Which the entries point into.
    std::vector<Entry> entries;  // In order of name.
    std::vector<Mapping> mappings;
    Checksums checksums;
  };

  std::shared_ptr<const Index> index_ = std::make_shared<const Index>();
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_SHARED_MODEL_H_
