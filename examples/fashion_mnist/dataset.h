// Fashion-MNIST (Xiao, Rasul and Vollgraf 2017, Zalando Research; MIT licence), from Debian's
// package dataset-fashion-mnist or the folder in $FASHION_MNIST_DIR. Failures throw.

#ifndef FEDPRESS_EXAMPLES_FASHION_MNIST_DATASET_H_
#define FEDPRESS_EXAMPLES_FASHION_MNIST_DATASET_H_

#include <cstdint>
#include <vector>

namespace fashion {

inline constexpr int kPixels = 28 * 28;
inline constexpr int kClasses = 10;

struct Dataset {
  std::vector<uint8_t> pixels;  // kPixels for each label.
  std::vector<uint8_t> labels;
};

Dataset LoadTrainingSet();
Dataset LoadTestSet();

// One of `shards` parts of the training set. Each class is split in Dirichlet(0.5) proportions, so
// shards differ in size and in mix, as real sites do. Clients with one seed get disjoint shards.
Dataset LoadShard(int shard, int shards, uint64_t seed);

}  // namespace fashion

#endif  // FEDPRESS_EXAMPLES_FASHION_MNIST_DATASET_H_
