#include "network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>

#include <Eigen/Core>

namespace fashion {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr int kHidden = 200;
constexpr size_t kBatch = 64;

// A view of one layer's tensors. The weight has a row for each output, as in PyTorch.
struct Layer {
  Layer(fedpress::Model& model, const std::string& name, int outputs, int inputs)
      : weight(Data(model, name + ".weight", {outputs, inputs}), outputs, inputs),
        bias(Data(model, name + ".bias", {outputs}), outputs) {}

  static float* Data(fedpress::Model& model, const std::string& name,
                     const fedpress::Shape& shape) {
    const auto found = model.tensors.find(name);
    if (found == model.tensors.end() || found->second.type().shape() != shape) {
      throw std::runtime_error("this is not the example's model: see tensor " + name);
    }
    return found->second.values<float>().data();
  }

  Matrix Apply(const Matrix& input) const { return (input * weight.transpose()).rowwise() + bias; }

  // `step` is the gradient at the layer's output, times the learning rate.
  void Descend(const Matrix& input, const Matrix& step) {
    weight.noalias() -= step.transpose() * input;
    bias -= step.colwise().sum();
  }

  Eigen::Map<Matrix> weight;
  Eigen::Map<Eigen::RowVectorXf> bias;
};

Matrix Images(const Dataset& data, std::span<const size_t> examples) {
  using Pixels = Eigen::Map<const Eigen::Matrix<uint8_t, 1, kPixels>>;
  Matrix images(examples.size(), kPixels);
  for (Eigen::Index row = 0; row < images.rows(); ++row) {
    images.row(row) = Pixels(&data.pixels[examples[row] * kPixels]).cast<float>() / 255;
  }
  return images;
}

void PullTowards(const fedpress::Model& anchor, float share, fedpress::Model& model) {
  for (const auto& [name, tensor] : anchor.tensors) {
    const std::span<const float> target = tensor.values<float>();
    const std::span<float> values = model.tensors.at(name).values<float>();
    for (size_t i = 0; i < values.size(); ++i) values[i] += share * (target[i] - values[i]);
  }
}

std::vector<size_t> AllOf(const Dataset& data) {
  std::vector<size_t> examples(data.labels.size());
  std::iota(examples.begin(), examples.end(), 0);
  return examples;
}

}  // namespace

fedpress::Model RandomModel(uint64_t seed) {
  std::mt19937_64 random(seed);
  fedpress::Model model;
  const auto add = [&](const std::string& name, int64_t outputs, int64_t inputs) {
    using fedpress::DType, fedpress::Tensor, fedpress::TensorType;
    Tensor weight(*TensorType::Of(DType::kF32, {outputs, inputs}));
    std::normal_distribution<float> he_normal(0, std::sqrt(2 / static_cast<float>(inputs)));
    for (float& value : weight.values<float>()) value = he_normal(random);
    model.tensors.emplace(name + ".weight", std::move(weight));
    model.tensors.emplace(name + ".bias", Tensor(*TensorType::Of(DType::kF32, {outputs})));
  };
  add("hidden", kHidden, kPixels);
  add("output", kClasses, kHidden);
  return model;
}

double TrainEpoch(fedpress::Model& model, const Dataset& data, float learning_rate, uint64_t seed,
                  float mu) {
  const fedpress::Model start = mu > 0 ? model : fedpress::Model();
  Layer hidden(model, "hidden", kHidden, kPixels);
  Layer output(model, "output", kClasses, kHidden);
  std::vector<size_t> order = AllOf(data);
  std::ranges::shuffle(order, std::mt19937_64(seed));

  double loss = 0;
  for (size_t first = 0; first < order.size(); first += kBatch) {
    const auto batch = std::span(order).subspan(first, std::min(kBatch, order.size() - first));
    const Matrix images = Images(data, batch);
    const Matrix features = hidden.Apply(images).cwiseMax(0);

    // The gradient of the loss at the scores is their softmax, less one at the label.
    Matrix step = output.Apply(features);
    for (Eigen::Index row = 0; row < step.rows(); ++row) {
      auto scores = step.row(row).array();
      scores -= scores.maxCoeff();
      scores -= std::log(scores.exp().sum());
      loss -= scores(data.labels[batch[row]]);
      scores = scores.exp();
      scores(data.labels[batch[row]]) -= 1;
    }
    step *= learning_rate / kBatch;  // So a short last batch takes a short step.

    const Matrix hidden_step = (features.array() > 0).select(step * output.weight, 0);
    PullTowards(start, learning_rate * mu, model);
    output.Descend(features, step);
    hidden.Descend(images, hidden_step);
  }
  return order.empty() ? 0 : loss / static_cast<double>(order.size());
}

double Accuracy(fedpress::Model& model, const Dataset& data) {
  const Layer hidden(model, "hidden", kHidden, kPixels);
  const Layer output(model, "output", kClasses, kHidden);
  const Matrix scores = output.Apply(hidden.Apply(Images(data, AllOf(data))).cwiseMax(0));
  int right = 0;
  for (Eigen::Index row = 0; row < scores.rows(); ++row) {
    Eigen::Index best = 0;
    scores.row(row).maxCoeff(&best);
    right += best == data.labels[row] ? 1 : 0;
  }
  return right / static_cast<double>(scores.rows());
}

}  // namespace fashion
