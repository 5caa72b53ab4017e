#ifndef FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_
#define FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_

#include <nlohmann/json.hpp>

#include "server/transfer/codec_usage.h"
#include "server/transfer/served_model.h"

namespace fedpress {

// How each of the largest tensors travels, in order of name: the codec, size and error of its
// download, patch and upload. Errors are measured on a few chunks of each, so that this stays quick
// for any model. `fixed` has the frozen tensors. Uploads of a secure job show as "masked".
Result<nlohmann::ordered_json> ReportLayers(const CodecUsage::Entry& usage, ServedModel& served,
                                            const ModelView& fixed, bool is_secure);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_LAYER_REPORT_H_
