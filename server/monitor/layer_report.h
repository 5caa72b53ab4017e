#ifndef FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_
#define FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/transfer/codec_usage.h"
#include "server/transfer/served_model.h"

namespace fedpress {

// How one tensor travels.
struct LayerReport {
  struct Leg {
    std::string codec;  // Empty if the tensor does not travel this way.
    std::optional<uint64_t> bytes;
    std::optional<double> error;  // Squared error over squared norm, against the master.
  };

  TensorSlot slot;
  Leg download;
  Leg patch;
  Leg upload;
};

// For the `most` largest tensors, in order of name. Errors are measured on a few chunks of each, so
// that this stays quick for any model. `fixed` has the frozen tensors.
Result<std::vector<LayerReport>> ReportLayers(const CodecUsage::Entry& usage, ServedModel& served,
                                              const ModelView& fixed, size_t most);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_
