// NIID-Bench's network for Fashion-MNIST, with PyTorch's names, layout and initialization.

#ifndef FEDPRESS_BENCH_NIID_LENET_H_
#define FEDPRESS_BENCH_NIID_LENET_H_

#include <cstdint>

#include "examples/fashion_mnist/dataset.h"
#include "fedpress/tensor.h"

namespace niid {

fedpress::Model RandomModel(uint64_t seed);

inline constexpr float kRate = 0.01F;

struct Training {
  double loss = 0;  // The last epoch's mean.
  int steps = 0;
};

// SGD on the cross-entropy in batches of 64, with momentum 0.9 and weight decay 1e-5. Each step
// also takes away kRate times `correction`, where that has the tensor.
Training Train(fedpress::Model& model, const fashion::Dataset& data, int epochs, uint64_t seed,
               fedpress::Model correction = {});

double Accuracy(fedpress::Model& model, const fashion::Dataset& data);

}  // namespace niid

#endif  // FEDPRESS_BENCH_NIID_LENET_H_
