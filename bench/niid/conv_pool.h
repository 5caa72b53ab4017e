#ifndef FEDPRESS_BENCH_NIID_CONV_POOL_H_
#define FEDPRESS_BENCH_NIID_CONV_POOL_H_

#include <algorithm>
#include <array>
#include <span>

#include <Eigen/Core>

namespace niid {

// A 5x5 convolution, ReLU and 2x2 max-pooling, on one square image with its channels last.
//
// Only a window's maximum has a gradient, so the backward pass visits a quarter of the outputs at
// most. That, and channels padded to whole vectors, makes the benchmark take minutes and not hours.
template <int kSize, int kInputs, int kOutputs>
class ConvPool {
 public:
  static constexpr int Padded(int count) { return (count + 7) / 8 * 8; }
  static constexpr int kKernel = 5;
  static constexpr int kInputStride = kInputs == 1 ? 1 : Padded(kInputs);
  static constexpr int kOutputStride = Padded(kOutputs);
  static constexpr int kConvolved = kSize - kKernel + 1;
  static constexpr int kPooled = kConvolved / 2;

  using Input = std::array<float, kSize * kSize * kInputStride + 8>;  // Rows are read in vectors.
  using Output = std::array<float, kPooled * kPooled * kOutputStride + 8>;
  using Winners = std::array<int, kPooled * kPooled * kOutputStride>;  // Offsets into the input.

  // Takes PyTorch's layout, [output][input][y][x], and starts a sum of gradients.
  void Load(std::span<const float> weight, std::span<const float> bias) {
    for (auto& row : rows_) row.setZero();
    for (auto& row : gradient_) row.setZero();
    for (auto& tap : taps_) tap.setZero();
    bias_.setZero();
    bias_gradient_.setZero();
    ForEachWeight([&](int flat, int out, int in, int y, int x) {
      taps_[(y * kKernel + x) * kInputs + in][out] = weight[flat];
      rows_[out * kKernel + y][x * kInputStride + in] = weight[flat];
    });
    std::ranges::copy(bias, bias_.begin());
  }

  void Forward(const Input& input, Output& output, Winners& winners) const {
    constexpr int kWindows = kOutputStride == 8 ? 2 : 1;  // At a time, to fill the registers.
    for (int y = 0; y < kPooled; ++y) {
      for (int x = 0; x < kPooled; x += kWindows) {
        const int corner = (2 * y * kSize + 2 * x) * kInputStride;
        const auto sums = Convolve<4 * kWindows>(&input[corner]);
        for (int window = 0; window < kWindows; ++window) {
          const int at = (y * kPooled + x + window) * kOutputStride;
          const Channels* four = &sums[4 * window];
          const Channels best = four[0].max(four[1]).max(four[2].max(four[3]));
          Channels::Map(&output[at]) = best.max(0);
          std::array<int, kOutputStride> winner{};
          for (int pixel = 3; pixel >= 0; --pixel) {
            const int offset = corner + OffsetOf(4 * window + pixel);
#pragma GCC unroll 1
            for (int out = 0; out < kOutputStride; ++out) {
              winner[out] +=
                  (offset - winner[out]) & -static_cast<int>(four[pixel][out] == best[out]);
            }
          }
          std::ranges::copy(winner, &winners[at]);
        }
      }
    }
  }

  // Adds to the layer's gradient, and to `input_gradient` if there is one.
  void Backward(const Input& input, const Output& output, const Winners& winners,
                const Output& output_gradient, Input* input_gradient) {
    for (int out = 0; out < kOutputs; ++out) {
      std::array<int, kPooled * kPooled> active;  // NOLINT: filled as far as it is read.
      int count = 0;
      for (int at = out; at < std::ssize(winners); at += kOutputStride) {
        active[count] = at;
        count += output[at] > 0 ? 1 : 0;
      }
      for (const int at : std::span(active).first(count))
        bias_gradient_[out] += output_gradient[at];
      for (int y = 0; y < kKernel; ++y) {
        const Row weights = rows_[out * kKernel + y];
        Row sum = gradient_[out * kKernel + y];
        for (const int at : std::span(active).first(count)) {
          const int offset = winners[at] + y * kSize * kInputStride;
          sum += output_gradient[at] * Row::Map(&input[offset]);
          if (input_gradient != nullptr)
            Row::Map(&(*input_gradient)[offset]) += output_gradient[at] * weights;
        }
        gradient_[out * kKernel + y] = sum;
      }
    }
  }

  void StoreGradient(std::span<float> weight, std::span<float> bias) const {
    ForEachWeight([&](int flat, int out, int in, int y, int x) {
      weight[flat] = gradient_[out * kKernel + y][x * kInputStride + in];
    });
    std::copy_n(bias_gradient_.begin(), kOutputs, bias.begin());
  }

 private:
  using Channels = Eigen::Array<float, kOutputStride, 1>;
  using Row = Eigen::Array<float, Padded(kKernel* kInputStride), 1>;

  // Pixels are numbered window by window.
  static constexpr int OffsetOf(int pixel) {
    return (pixel / 2 % 2 * kSize + pixel / 4 * 2 + pixel % 2) * kInputStride;
  }

  template <int kPixels>
  std::array<Channels, kPixels> Convolve(const float* corner) const {
    std::array<Channels, kPixels> sums;
    sums.fill(bias_);
    const Channels* tap = taps_.data();
    for (int y = 0; y < kKernel; ++y) {
#pragma GCC unroll 1
      for (int x = 0; x < kKernel; ++x) {
#pragma GCC unroll 1
        for (int in = 0; in < kInputs; ++in, ++tap) {
          const float* source = corner + (y * kSize + x) * kInputStride + in;
#pragma GCC unroll 8
          for (int pixel = 0; pixel < kPixels; ++pixel)
            sums[pixel] += *tap * source[OffsetOf(pixel)];
        }
      }
    }
    return sums;
  }

  static void ForEachWeight(const auto& visit) {
    for (int flat = 0; flat < kOutputs * kInputs * kKernel * kKernel; ++flat) {
      const int plane = flat / (kKernel * kKernel);
      visit(flat, plane / kInputs, plane % kInputs, flat / kKernel % kKernel, flat % kKernel);
    }
  }

  std::array<Channels, kKernel * kKernel * kInputs> taps_;
  std::array<Row, kOutputs * kKernel> rows_;
  std::array<Row, kOutputs * kKernel> gradient_;
  Channels bias_;
  Channels bias_gradient_;
};

}  // namespace niid

#endif  // FEDPRESS_BENCH_NIID_CONV_POOL_H_
