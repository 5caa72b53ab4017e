// A matrix's leading singular vectors, by a randomized range finder (Halko, Martinsson and Tropp
// 2011). Every sum has a fixed order, so a server that resumes on another CPU finds the same bits.

#ifndef FEDPRESS_COMPRESSION_LOW_RANK_SINGULAR_VECTORS_H_
#define FEDPRESS_COMPRESSION_LOW_RANK_SINGULAR_VECTORS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace fedpress::low_rank {

// It adds value * left[i] * right[j] to element (i, j). Both vectors have length 1.
struct SingularPair {
  float value;
  std::vector<float> left;
  std::vector<float> right;
};

// At most `count` pairs of `scale` times the matrix, roughly in falling order; the last few are the
// least exact. `scale` must bring the largest magnitude near 1.
std::vector<SingularPair> LeadingPairs(std::span<const float> matrix, size_t rows, float scale,
                                       size_t count, uint64_t seed);

float Dot(std::span<const float> a, std::span<const float> b);

}  // namespace fedpress::low_rank

#endif  // FEDPRESS_COMPRESSION_LOW_RANK_SINGULAR_VECTORS_H_
