// A 784-200-10 classifier with one ReLU layer, whose weights are a fedpress::Model.

#ifndef FEDPRESS_EXAMPLES_FASHION_MNIST_NETWORK_H_
#define FEDPRESS_EXAMPLES_FASHION_MNIST_NETWORK_H_

#include <cstdint>

#include "dataset.h"
#include "fedpress/tensor.h"

namespace fashion {

fedpress::Model RandomModel(uint64_t seed);

// One epoch of SGD on the cross-entropy, in place, in batches of 64. Returns the mean loss. With
// `mu`, FedProx's term pulls the weights towards where they started.
double TrainEpoch(fedpress::Model& model, const Dataset& data, float learning_rate, uint64_t seed,
                  float mu = 0);

// The share of `data` that the model labels rightly.
double Accuracy(fedpress::Model& model, const Dataset& data);

}  // namespace fashion

#endif  // FEDPRESS_EXAMPLES_FASHION_MNIST_NETWORK_H_
