// Telling the operator about tensors that their download codec harms, or cannot carry.

#ifndef FEDPRESS_SERVER_TRANSFER_DOWNLOAD_WARNINGS_H_
#define FEDPRESS_SERVER_TRANSFER_DOWNLOAD_WARNINGS_H_

#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "compression/manifest.h"
#include "core/mutex.h"
#include "server/transfer/shared_model.h"

namespace fedpress {

// What went wrong with one tensor's download.
struct DownloadFault {
  const ManifestEntry* entry = nullptr;
  double error = 0;     // See OrdinaryError.
  std::string failure;  // If not empty, why the tensor travels uncompressed instead.
};

// An error above this is bad: it changes the values by a tenth of their size.
inline constexpr double kHarmfulError = 0.01;

// Squared error over squared norm, for the ordinary values (see SampleOrdinaryValues) in a few
// chunks of a tensor. `records` hold it in the entry's download codec, which is lossy.
Result<double> OrdinaryError(const ManifestEntry& entry, SharedModel::Values exact,
                             ByteView records);

// Turns faults into log lines. A model is encoded anew in each round and may have thousands of
// tensors, so each is reported once for a codec, many share a line, and the lines are few.
// Thread-safe.
class DownloadWarnings {
 public:
  std::vector<std::string> LinesFor(std::span<const DownloadFault> faults);

 private:
  Mutex mutex_;
  std::set<std::pair<std::string, std::string>> reported_
      FEDPRESS_GUARDED_BY(mutex_);  // Tensor and codec spec.
  size_t lines_ FEDPRESS_GUARDED_BY(mutex_) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_DOWNLOAD_WARNINGS_H_
