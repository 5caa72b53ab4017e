#include "compression/kernels/matrix.h"

#include <algorithm>
#include <array>

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compression/kernels/matrix.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedpress::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostLanes = 16;
constexpr size_t kPanelDepth = 64;
using Tag = hn::CappedTag<float, kMostLanes>;

// Adds to four rows of the product, two vectors wide. Rows may repeat.
HWY_INLINE void AddTile(const std::array<const float*, 4>& left, const float* panel, size_t depth,
                        const std::array<float*, 4>& rows) {
  const Tag d;
  const size_t lanes = hn::Lanes(d);
  auto a0 = hn::LoadU(d, rows[0]);
  auto a1 = hn::LoadU(d, rows[0] + lanes);
  auto b0 = hn::LoadU(d, rows[1]);
  auto b1 = hn::LoadU(d, rows[1] + lanes);
  auto c0 = hn::LoadU(d, rows[2]);
  auto c1 = hn::LoadU(d, rows[2] + lanes);
  auto d0 = hn::LoadU(d, rows[3]);
  auto d1 = hn::LoadU(d, rows[3] + lanes);
  for (size_t k = 0; k < depth; ++k, panel += 2 * lanes) {
    const auto add = [&](const float* factors, auto& first, auto& second) HWY_ATTR {
      const auto factor = hn::Set(d, factors[k]);
      first = hn::Add(first, hn::Mul(factor, hn::Load(d, panel)));
      second = hn::Add(second, hn::Mul(factor, hn::Load(d, panel + lanes)));
    };
    add(left[0], a0, a1);
    add(left[1], b0, b1);
    add(left[2], c0, c1);
    add(left[3], d0, d1);
  }
  const auto store = [&](float* row, auto first, auto second) HWY_ATTR {
    hn::StoreU(first, d, row);
    hn::StoreU(second, d, row + lanes);
  };
  store(rows[0], a0, a1);
  store(rows[1], b0, b1);
  store(rows[2], c0, c1);
  store(rows[3], d0, d1);
}

// Each narrow panel of `right` is copied first, since its rows would evict each other from the
// cache, and then meets every row of `left`.
void AddProduct(const float* left, const float* right, size_t rows, size_t depth, size_t columns,
                float* product) {
  const Tag d;
  const size_t lanes = hn::Lanes(d);
  HWY_ALIGN std::array<float, kPanelDepth * 2 * kMostLanes> panel{};
  std::array<std::array<float, 2 * kMostLanes>, 4> edge{};  // For a tile that would stick out.
  for (size_t top = 0; top < depth; top += kPanelDepth) {
    const size_t height = std::min(kPanelDepth, depth - top);
    for (size_t column = 0; column < columns; column += 2 * lanes) {
      const size_t width = std::min(2 * lanes, columns - column);
      const bool sticks_out = width < 2 * lanes;
      for (size_t k = 0; k < height; ++k) {
        const float* source = right + (top + k) * columns + column;
        float* target = &panel[k * 2 * lanes];
        if (sticks_out) {
          std::copy_n(source, width, target);
          continue;
        }
        hwy::Prefetch(source + 2 * lanes);
        hn::Store(hn::LoadU(d, source), d, target);
        hn::Store(hn::LoadU(d, source + lanes), d, target + lanes);
      }
      for (size_t first = 0; first < rows; first += 4) {
        std::array<const float*, 4> factors{};
        std::array<float*, 4> targets{};
        for (size_t i = 0; i < 4; ++i) {
          const size_t row = std::min(first + i, rows - 1);
          factors[i] = left + row * depth + top;
          targets[i] = product + row * columns + column;
        }
        std::array<float*, 4> tile = targets;
        for (size_t i = 0; sticks_out && i < 4; ++i)
          std::copy_n(targets[i], width, tile[i] = edge[i].data());
        AddTile(factors, panel.data(), height, tile);
        for (size_t i = 0; sticks_out && i < 4; ++i) std::copy_n(tile[i], width, targets[i]);
      }
    }
  }
}

}  // namespace fedpress::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedpress::kernels {

HWY_EXPORT(AddProduct);

void Multiply(std::span<const float> left, std::span<const float> right, size_t depth,
              std::span<float> product) {
  std::fill(product.begin(), product.end(), 0.0F);
  if (depth == 0) return;
  HWY_DYNAMIC_DISPATCH(AddProduct)(left.data(), right.data(), left.size() / depth, depth,
                                   right.size() / depth, product.data());
}

}  // namespace fedpress::kernels
#endif  // HWY_ONCE
