#include "dataset.h"

#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

namespace fashion {
namespace {

// The last `size` bytes of a gzipped IDX file, whose header has `header` bytes.
std::vector<uint8_t> ReadIdx(const std::string& name, int header, int size) {
  const char* folder = std::getenv("FASHION_MNIST_DIR");
  const std::string path =
      std::string(folder != nullptr ? folder : "/usr/share/datasets/fashion-mnist") + "/" + name;
  std::vector<uint8_t> data(size);
  gzFile file = gzopen(path.c_str(), "rb");
  const bool whole =
      gzseek(file, header, SEEK_SET) == header && gzread(file, data.data(), size) == size;
  gzclose(file);
  if (!whole) throw std::runtime_error("cannot read " + path + "; install dataset-fashion-mnist");
  return data;
}

Dataset Load(const std::string& prefix, int count) {
  return {ReadIdx(prefix + "-images-idx3-ubyte.gz", 16, count * kPixels),
          ReadIdx(prefix + "-labels-idx1-ubyte.gz", 8, count)};
}

}  // namespace

Dataset LoadTrainingSet() { return Load("train", 60000); }
Dataset LoadTestSet() { return Load("t10k", 10000); }

Dataset LoadShard(int shard, int shards, uint64_t seed) {
  if (shard < 0 || shard >= shards) throw std::runtime_error("expected 0 <= SHARD < SHARDS");
  const Dataset all = LoadTrainingSet();
  std::mt19937_64 random(seed);
  std::gamma_distribution<double> gamma(0.5);
  Dataset part;
  for (uint8_t label = 0; label < kClasses; ++label) {
    std::vector<int> members;
    for (int i = 0; i < std::ssize(all.labels); ++i) {
      if (all.labels[i] == label) members.push_back(i);
    }
    std::ranges::shuffle(members, random);

    // Gamma draws, divided by their sum, are a Dirichlet draw.
    std::vector<double> cuts(shards + 1);
    for (int i = 1; i <= shards; ++i) cuts[i] = cuts[i - 1] + gamma(random);
    const auto cut = [&](int i) {
      return static_cast<size_t>(cuts[i] / cuts.back() * static_cast<double>(members.size()));
    };
    for (size_t i = cut(shard); i < cut(shard + 1); ++i) {
      const auto image = all.pixels.begin() + ptrdiff_t{members[i]} * kPixels;
      part.pixels.insert(part.pixels.end(), image, image + kPixels);
      part.labels.push_back(label);
    }
  }
  return part;
}

}  // namespace fashion
