// Matrix products with the same bits on every CPU, which no BLAS promises.

#ifndef FEDPRESS_COMPRESSION_KERNELS_MATRIX_H_
#define FEDPRESS_COMPRESSION_KERNELS_MATRIX_H_

#include <cstddef>
#include <span>

namespace fedpress::kernels {

// product = left * right, where all are row-major, `left` has `depth` columns and `right` as many
// rows. Each element adds its terms in order, and rounds each product and each sum.
void Multiply(std::span<const float> left, std::span<const float> right, size_t depth,
              std::span<float> product);

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_MATRIX_H_
