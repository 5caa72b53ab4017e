// What `lowrank` makes of one tensor at a given step.
//
// Every choice lowers squared error plus a price for each bit. With one step, and so one price, for
// all tensors of a message, the bits go wherever they remove the most error.

#ifndef FEDPRESS_COMPRESSION_LOW_RANK_TENSOR_PLAN_H_
#define FEDPRESS_COMPRESSION_LOW_RANK_TENSOR_PLAN_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compression/low_rank/format.h"
#include "compression/low_rank/singular_vectors.h"

namespace fedpress::low_rank {

struct CodedTensor {
  std::vector<std::string> payloads;  // Of each chunk.
  uint64_t bytes = 0;
  double squared_norm = 0;
  double squared_error = 0;
  double error_bound = 0;  // Of any one value.
};

// It keeps what it has learned of the tensor, but not the values; each call must be given the same.
class TensorPlan {
 public:
  TensorPlan() = default;

  // `bits` is the whole message's rate. Refuses values that are not finite, or too large.
  static Result<TensorPlan> Of(std::span<const float> values, MatrixShape shape, double bits,
                               uint64_t seed);

  // Whether the step would pay for more components than have been found. FindMore finds them.
  bool WantsMore(float step) const;
  void FindMore(std::span<const float> values);

  // At this step and above, nothing is sent.
  double coarsest_step() const;

  // Quick, and as a rule within a fifth.
  double EstimateBytes(float step) const;

  CodedTensor Encode(std::span<const float> values, float step) const;

 private:
  // Of the magnitudes, with eight bins for each power of two.
  struct Bin {
    float magnitude;
    float count;
  };

  struct Cost {
    double bits = 0;
    double error = 0;  // In squared steps.
    size_t rank = 0;

    double total() const;
  };

  void Survey(std::span<const float> values);
  float OwnStep(float step) const;
  double Worth(double energy, double gain) const;
  Cost EstimateRest(double per_step) const;
  Cost EstimateWithFactors(float step) const;
  std::vector<Component> ChooseComponents(float step, FactorWriter& writer) const;
  CodedTensor EncodeChunks(std::span<const float> values, float step, const Factors& factors,
                           ByteView coded_factors) const;

  MatrixShape shape_;
  uint64_t seed_ = 0;
  double elements_ = 0;
  float round_up_at_ = 0;
  float largest_ = 0;
  float scale_ = 1;  // A power of two that brings `largest_` near 1.
  float centre_ = 0;
  double squared_norm_ = 0;
  double energy_ = 0;  // The same, around the centre.
  std::vector<Bin> histogram_;
  size_t pairs_sought_ = 0;
  std::vector<SingularPair> pairs_;  // Of the values times `scale_`.
};

}  // namespace fedpress::low_rank

#endif  // FEDPRESS_COMPRESSION_LOW_RANK_TENSOR_PLAN_H_
