#include "compression/low_rank/singular_vectors.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compression/kernels/matrix.h"
#include "core/hash.h"

namespace fedpress::low_rank {
namespace {

// Some vectors of one length, one after the other.
struct Vectors {
  Vectors(size_t count, size_t length) : count(count), length(length), values(count * length) {}

  std::span<float> operator[](size_t i) { return std::span(values).subspan(i * length, length); }

  Vectors Transposed() const {
    constexpr size_t kBand = 16;  // So that both sides use whole cache lines.
    Vectors other(length, count);
    for (size_t top = 0; top < count; top += kBand) {
      for (size_t j = 0; j < length; ++j) {
        for (size_t i = top; i < std::min(top + kBand, count); ++i)
          other.values[j * count + i] = values[i * length + j];
      }
    }
    return other;
  }

  size_t count;
  size_t length;
  std::vector<float> values;
};

Vectors Product(std::span<const float> left, std::span<const float> right, size_t depth) {
  Vectors product(left.size() / depth, right.size() / depth);
  kernels::Multiply(left, right, depth, product.values);
  return product;
}

void Scale(std::span<float> values, float factor) {
  for (float& value : values) value *= factor;
}

// Makes the length 1, and returns what it was. A vector no longer than `least` becomes zeros.
float Normalize(std::span<float> vector, float least) {
  const float length = std::sqrt(Dot(vector, vector));
  Scale(vector, length > least ? 1 / length : 0);
  return length > least ? length : 0;
}

// Gram-Schmidt. Where most of a vector cancels, rounding leaves it askew, so it is done again; and
// where all of it does, it becomes zeros.
void Orthonormalize(Vectors& vectors) {
  for (size_t i = 0; i < vectors.count; ++i) {
    const std::span<float> vector = vectors[i];
    float kept = Normalize(vector, 1e-15F) > 0 ? 0 : 1;
    for (int pass = 0; pass < 2 && kept < 0.05F; ++pass) {
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const std::span<const float> other = vectors[earlier];
        const float overlap = Dot(vector, other);
        for (size_t j = 0; j < vector.size(); ++j) vector[j] -= overlap * other[j];
      }
      kept = Normalize(vector, pass == 0 ? 1e-9F : 0.5F);
    }
  }
}

// Of a symmetric matrix, by one-sided Jacobi rotations: once its rows are orthogonal, each is an
// eigenvector times its eigenvalue. The longer of two rows always goes first, which sorts them.
Vectors Eigenvectors(Vectors rows) {
  constexpr int kMostSweeps = 10;
  constexpr double kSquaredTolerance = 1e-4;
  float trace = 1e-30F;
  for (size_t i = 0; i < rows.count; ++i) trace += rows[i][i];
  Scale(rows.values, 1 / trace);
  std::vector<double> squares(rows.count);
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < kMostSweeps; ++sweep) {
    has_turned = false;
    for (size_t i = 0; i < rows.count; ++i) squares[i] = Dot(rows[i], rows[i]);
    for (size_t i = 0; i < rows.count; ++i) {
      for (size_t j = i + 1; j < rows.count; ++j) {
        const std::span<float> a = rows[i];
        const std::span<float> b = rows[j];
        const double overlap = Dot(a, b);
        const double half_gap = (squares[i] - squares[j]) / 2;
        if (half_gap >= 0 &&
            overlap * overlap <= kSquaredTolerance * squares[i] * squares[j] + 1e-34)
          continue;
        has_turned = true;
        const double radius = std::sqrt(half_gap * half_gap + overlap * overlap);
        const double x = half_gap >= 0 ? half_gap + radius : overlap;
        const double y = half_gap >= 0 ? overlap : radius - half_gap;
        const double per_length = 1 / std::sqrt(x * x + y * y);
        const auto cosine = static_cast<float>(x * per_length);
        const auto sine = static_cast<float>(y * per_length);
        for (size_t k = 0; k < a.size(); ++k) {
          const float first = a[k];
          a[k] = cosine * first + sine * b[k];
          b[k] = cosine * b[k] - sine * first;
        }
        squares[i] += radius - half_gap;
        squares[j] = std::max(0.0, squares[j] - (radius - half_gap));
      }
    }
  }
  Orthonormalize(rows);
  return rows;
}

}  // namespace

float Dot(std::span<const float> a, std::span<const float> b) {
  std::array<float, 16> sums{};  // Side by side, so that a compiler may use vectors.
  size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (size_t lane = 0; lane < 4; ++lane)
    sums[lane] = (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]);
  float total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

// It finds a basis along the matrix's shorter side, where orthonormalizing is cheap.
std::vector<SingularPair> LeadingPairs(std::span<const float> matrix, size_t rows, float scale,
                                       size_t count, uint64_t seed) {
  const size_t columns = matrix.size() / rows;
  const bool is_wide = rows <= columns;
  const auto through_matrix = [&](const Vectors& vectors, bool from_the_left) {
    Vectors image = from_the_left
                        ? Product(vectors.values, matrix, rows)
                        : Product(matrix, vectors.Transposed().values, columns).Transposed();
    Scale(image.values, scale);
    return image;
  };
  Vectors basis(std::min({count, rows, columns}), std::min(rows, columns));
  for (size_t i = 0; i < basis.values.size(); ++i)
    basis.values[i] = static_cast<float>(static_cast<int16_t>(RandomBits(seed, i))) * 0x1p-15F;
  for (int round = 0; round < 2; ++round) {
    basis = through_matrix(through_matrix(basis, is_wide), !is_wide);
    Orthonormalize(basis);
  }
  const Vectors image = through_matrix(basis, is_wide);
  const Vectors turn = Eigenvectors(Product(image.values, image.Transposed().values, image.length));
  Vectors shorter = Product(turn.values, basis.values, basis.count);
  Vectors longer = Product(turn.values, image.values, basis.count);

  std::vector<SingularPair> pairs;
  for (size_t k = 0; k < basis.count; ++k) {
    const float value = Normalize(longer[k], 1e-9F);
    if (value == 0) continue;
    const std::span<const float> left = is_wide ? shorter[k] : longer[k];
    const std::span<const float> right = is_wide ? longer[k] : shorter[k];
    pairs.push_back({value, {left.begin(), left.end()}, {right.begin(), right.end()}});
  }
  return pairs;
}

}  // namespace fedpress::low_rank
