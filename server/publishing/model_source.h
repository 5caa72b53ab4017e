#ifndef FEDPRESS_SERVER_PUBLISHING_MODEL_SOURCE_H_
#define FEDPRESS_SERVER_PUBLISHING_MODEL_SOURCE_H_

#include <compare>
#include <cstdint>
#include <memory>

#include "core/file.h"
#include "schema/published_generated.h"

namespace fedpress {

using Catalogue = schema::CatalogueT;
using SharedCatalogue = std::shared_ptr<const Catalogue>;

// A tensor of a published model, and the values that its receiver has of it. Both go by their
// contents, so a tensor that has not changed is the same one in every model.
struct WantedTensor {
  uint32_t position = 0;
  uint64_t id = 0;
  uint64_t base = 0;  // 0 for none.

  auto operator<=>(const WantedTensor&) const = default;
};

// The most of a tensor's records that one answer to a relay has.
inline constexpr size_t kTensorPartBytes = 8 << 20;

// Where a server gets the published model: from its job, or on a relay from the root. Thread-safe.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  // Changes when the job does something that may change its published model. It does not wait.
  virtual uint64_t generation() const = 0;

  // These may take as long as reading the model does. The first may give `held` again.
  virtual Result<SharedCatalogue> ReadCatalogue(const SharedCatalogue& held) = 0;
  virtual Result<Mapping> ReadRecords(const WantedTensor& tensor) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_MODEL_SOURCE_H_
