// NIID-Bench's network for Fashion-MNIST, with PyTorch's names, layout and initialization.

#ifndef FEDPRESS_BENCH_NIID_LENET_H_
#define FEDPRESS_BENCH_NIID_LENET_H_

#include <cstdint>

#include "examples/fashion_mnist/dataset.h"
#include "fedpress/tensor.h"

namespace niid {

fedpress::Model RandomModel(uint64_t seed);

// SGD on the cross-entropy in batches of 64, with rate 0.01, momentum 0.9 and weight decay 1e-5.
// Returns the last epoch's mean loss.
double Train(fedpress::Model& model, const fashion::Dataset& data, int epochs, uint64_t seed);

double Accuracy(fedpress::Model& model, const fashion::Dataset& data);

}  // namespace niid

#endif  // FEDPRESS_BENCH_NIID_LENET_H_
