#include "bench/niid/lenet.h"

#include <cmath>
#include <memory>
#include <numeric>
#include <random>

#include "bench/niid/conv_pool.h"

namespace niid {
namespace {

using fedpress::Model;
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using First = ConvPool<28, 1, 6>;
using Second = ConvPool<12, 6, 16>;

constexpr size_t kBatch = 64;
constexpr int kPlaces = Second::kPooled * Second::kPooled;
constexpr int kFeatures = 16 * kPlaces;
constexpr std::array<const char*, 3> kDenseLayers = {"fc1", "fc2", "fc3"};

std::span<float> Values(Model& model, const std::string& name) {
  return model.tensors.at(name).values<float>();
}

Eigen::Map<Matrix> MatrixOf(Model& model, const std::string& name, Eigen::Index rows) {
  const std::span<float> values = Values(model, name);
  return {values.data(), rows, std::ssize(values) / rows};
}

// One batch's way through the network, and back.
class Pass {
 public:
  explicit Pass(Model& model) : model_(model) {}

  const Matrix& Forward(const fashion::Dataset& data, std::span<const size_t> batch) {
    first_.Load(Values(model_, "conv1.weight"), Values(model_, "conv1.bias"));
    second_.Load(Values(model_, "conv2.weight"), Values(model_, "conv2.bias"));
    dense_[0].resize(std::ssize(batch), kFeatures);
    for (int row = 0; row < std::ssize(batch); ++row) {
      Example& example = examples_[row];
      const uint8_t* pixels = &data.pixels[batch[row] * fashion::kPixels];
      for (int i = 0; i < fashion::kPixels; ++i)
        example.image[i] = static_cast<float>(pixels[i]) / 255;
      first_.Forward(example.image, example.middle, example.first_winners);
      second_.Forward(example.middle, example.features, example.second_winners);
      for (int i = 0; i < kFeatures; ++i) dense_[0](row, i) = example.features[ChannelsLast(i)];
    }
    for (size_t i = 0; i < kDenseLayers.size(); ++i) {
      const auto bias = MatrixOf(model_, std::string(kDenseLayers[i]) + ".bias", 1);
      dense_[i + 1].noalias() = dense_[i] * Weight(model_, i).transpose();
      dense_[i + 1].rowwise() += bias.row(0);
      if (i + 1 < kDenseLayers.size()) dense_[i + 1] = dense_[i + 1].cwiseMax(0);
    }
    return dense_.back();
  }

  // `slope` is the gradient at the scores.
  void Backward(Matrix slope, Model& gradient) {
    for (size_t i = kDenseLayers.size(); i-- > 0;) {
      Weight(gradient, i).noalias() = slope.transpose() * dense_[i];
      MatrixOf(gradient, std::string(kDenseLayers[i]) + ".bias", 1) = slope.colwise().sum();
      const Matrix before = slope * Weight(model_, i);
      slope = before.array() * (dense_[i].array() > 0).cast<float>();
    }
    for (int row = 0; row < slope.rows(); ++row) {
      const Example& example = examples_[row];
      Second::Output at_features{};
      First::Output at_middle{};
      for (int i = 0; i < kFeatures; ++i) at_features[ChannelsLast(i)] = slope(row, i);
      second_.Backward(example.middle, example.features, example.second_winners, at_features,
                       &at_middle);
      first_.Backward(example.image, example.middle, example.first_winners, at_middle, nullptr);
    }
    first_.StoreGradient(Values(gradient, "conv1.weight"), Values(gradient, "conv1.bias"));
    second_.StoreGradient(Values(gradient, "conv2.weight"), Values(gradient, "conv2.bias"));
  }

 private:
  struct Example {
    First::Input image{};
    First::Output middle{};
    Second::Output features{};
    First::Winners first_winners{};
    Second::Winners second_winners{};
  };

  static int ChannelsLast(int feature) {
    return feature % kPlaces * Second::kOutputStride + feature / kPlaces;
  }

  static Eigen::Map<Matrix> Weight(Model& model, size_t layer) {
    const std::string name = std::string(kDenseLayers[layer]) + ".weight";
    return MatrixOf(model, name, model.tensors.at(name).type().shape()[0]);
  }

  Model& model_;
  First first_;
  Second second_;
  std::vector<Example> examples_{kBatch};
  std::array<Matrix, kDenseLayers.size() + 1> dense_;  // The input of each, and the scores.
};

void ForEachBatch(const std::vector<size_t>& order, const auto& visit) {
  for (size_t first = 0; first < order.size(); first += kBatch) {
    visit(std::span(order).subspan(first, std::min(kBatch, order.size() - first)));
  }
}

std::vector<size_t> AllOf(const fashion::Dataset& data) {
  std::vector<size_t> examples(data.labels.size());
  std::iota(examples.begin(), examples.end(), 0);
  return examples;
}

}  // namespace

Model RandomModel(uint64_t seed) {
  std::mt19937_64 random(seed);
  Model model;
  const auto add = [&](const std::string& layer, const fedpress::Shape& shape) {
    const auto inputs = std::reduce(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
    const float bound = 1 / std::sqrt(static_cast<float>(inputs));
    for (const auto& [part, sizes] : {std::pair{".weight", shape}, {".bias", {shape[0]}}}) {
      fedpress::Tensor tensor(*fedpress::TensorType::Of(fedpress::DType::kF32, sizes));
      for (float& value : tensor.values<float>())
        value = std::uniform_real_distribution(-bound, bound)(random);
      model.tensors.emplace(layer + part, std::move(tensor));
    }
  };
  add("conv1", {6, 1, 5, 5});
  add("conv2", {16, 6, 5, 5});
  add("fc1", {120, kFeatures});
  add("fc2", {84, 120});
  add("fc3", {fashion::kClasses, 84});
  return model;
}

Training Train(Model& model, const fashion::Dataset& data, int epochs, uint64_t seed,
               Model correction) {
  const auto pass = std::make_unique<Pass>(model);
  Model gradient = model;
  Model velocity;
  for (const auto& [name, tensor] : model.tensors) velocity.tensors.emplace(name, tensor.type());
  std::mt19937_64 random(seed);
  std::vector<size_t> order = AllOf(data);
  double loss = 0;
  int steps = 0;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    loss = 0;
    ForEachBatch(order, [&](std::span<const size_t> batch) {
      Matrix slope = pass->Forward(data, batch);
      for (Eigen::Index row = 0; row < slope.rows(); ++row) {
        auto scores = slope.row(row).array();
        scores -= scores.maxCoeff();
        scores -= std::log(scores.exp().sum());
        loss -= scores(data.labels[batch[row]]);
        scores = scores.max(-40).exp();  // Subnormal numbers are slow.
        scores(data.labels[batch[row]]) -= 1;
      }
      pass->Backward(slope / static_cast<float>(batch.size()), gradient);
      for (const auto& [name, tensor] : model.tensors) {
        auto weights = MatrixOf(model, name, 1);
        auto speed = MatrixOf(velocity, name, 1);
        speed = 0.9F * speed + MatrixOf(gradient, name, 1) + 1e-5F * weights;
        weights -= kRate * speed;
        if (correction.tensors.contains(name)) weights -= kRate * MatrixOf(correction, name, 1);
      }
      ++steps;
    });
  }
  return {loss / static_cast<double>(order.size()), steps};
}

double Accuracy(Model& model, const fashion::Dataset& data) {
  const auto pass = std::make_unique<Pass>(model);
  int right = 0;
  ForEachBatch(AllOf(data), [&](std::span<const size_t> batch) {
    const Matrix& scores = pass->Forward(data, batch);
    for (Eigen::Index row = 0; row < scores.rows(); ++row) {
      Eigen::Index best = 0;
      scores.row(row).maxCoeff(&best);
      right += best == data.labels[batch[row]] ? 1 : 0;
    }
  });
  return right / static_cast<double>(data.labels.size());
}

}  // namespace niid
