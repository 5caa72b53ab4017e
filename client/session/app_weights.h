// Matching the app's tensors to the job's.

#ifndef FEDPRESS_CLIENT_SESSION_APP_WEIGHTS_H_
#define FEDPRESS_CLIENT_SESSION_APP_WEIGHTS_H_

#include <map>
#include <string>
#include <vector>

#include "compression/manifest.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// The tensors of `weights` under the slot's name or a name tied to it.
template <typename SomeModel>
auto TensorsOf(const TensorSlot& slot, SomeModel& weights) {
  std::vector<decltype(&weights.tensors.begin()->second)> tensors;
  for (const std::string& name : slot.Names()) {
    if (const auto found = weights.tensors.find(name); found != weights.tensors.end()) {
      tensors.push_back(&found->second);
    }
  }
  return tensors;
}

// As apps see them: each name, in order.
std::vector<TensorInfo> DescribeTensors(const Manifest& manifest);

// Fails, naming the tensor, unless the app has every trainable tensor and buffer of the job, no
// tensor that the job lacks, the job's shapes, and dtypes that convert to the job's.
Status CheckFitsJob(const std::map<std::string, TensorType>& types, const Manifest& manifest);
Status CheckFitsJob(const Model& weights, const Manifest& manifest);

// The app's values for a slot, after CheckFitsJob. Fails if tied names have different ones.
Result<const Tensor*> TrainedTensor(const TensorSlot& slot, const Model& weights);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_APP_WEIGHTS_H_
