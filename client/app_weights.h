#ifndef FEDPRESS_CLIENT_APP_WEIGHTS_H_
#define FEDPRESS_CLIENT_APP_WEIGHTS_H_

#include "compression/manifest.h"

namespace fedpress::internal {

// Fails, naming the tensor, unless the app's `weights` have every trainable tensor and buffer of
// the job, no tensor that the job lacks, the job's shapes, and dtypes that convert to the job's.
Status CheckFitsJob(const Model& weights, const Manifest& manifest);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_APP_WEIGHTS_H_
