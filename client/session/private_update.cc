#include "client/session/private_update.h"

#include <bit>
#include <span>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/text.h"
#include "privacy/exact_sums.h"

namespace fedpress::internal {

Status CheckPrivacy(const v1::Privacy& privacy, const ClientOptions& options) {
  for (const double setting :
       {privacy.clip_norm(), privacy.noise_stddev(), privacy.vote_stddev()}) {
    if (!(setting >= 0 && setting < 1e100))
      return FailedPrecondition("the job's privacy settings are not usable");
  }
  if (privacy.noise_is_distributed() && !(IsSecure(privacy) && privacy.clip_norm() > 0))
    return FailedPrecondition("the job has distributed noise without a secure sum or a clip norm");
  if ((options.require_secure_aggregation || options.min_cohort > 0) && !IsSecure(privacy))
    return FailedPrecondition(
        "the client insists on secure aggregation, which the job does not use");
  if (privacy.fewest_in_sum() < options.min_cohort) {
    return FailedPrecondition(
        "the job may unmask a sum of {} updates, and the client's min_cohort is {}",
        privacy.fewest_in_sum(), options.min_cohort);
  }
  const bool votes_openly = privacy.votes() && privacy.vote_stddev() == 0;
  const double in_sum = votes_openly ? 0 : NoiseOf(privacy).Multiplier();
  const double own = AddsNoise(privacy) ? in_sum : 0;
  if (own * (1 + 1e-9) < options.min_noise_multiplier) {
    return FailedPrecondition(
        "the job lets clients add noise with a multiplier of {:.4g}, and the client's "
        "min_noise_multiplier is {}{}",
        own, options.min_noise_multiplier,
        privacy.noise_is_distributed() ? "; min_distributed_noise would accept a cohort's noise"
                                       : "");
  }
  if (in_sum * (1 + 1e-9) >= options.min_distributed_noise) return {};
  return FailedPrecondition(
      "the job's server can see a sum with a noise multiplier of {:.4g}, and the client's "
      "min_distributed_noise is {}",
      in_sum, options.min_distributed_noise);
}

std::string BoundTerms(const v1::Privacy& privacy, const Manifest& manifest) {
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  std::string terms =
      fmt::format("{} {} {} {} {:d} {:d} {}\n", privacy.fewest_in_sum(), bits(privacy.clip_norm()),
                  bits(privacy.noise_stddev()), bits(privacy.vote_stddev()), privacy.votes(),
                  privacy.withholds_report(), privacy.version());
  if (privacy.noise_is_distributed()) terms += "distributed\n";
  for (const ManifestEntry& entry : manifest) {
    if (!entry.IsUploaded()) continue;
    terms += fmt::format("{} {} {} {} {}\n", entry.name.size(), entry.name, NameOf(entry.role),
                         entry.type.dtype_name(), entry.type.bytes());
  }
  return Sha256(terms);
}

Result<std::vector<uint32_t>> SumWords(const Manifest& manifest,
                                       std::span<const TensorView> values) {
  std::vector<uint32_t> words;
  uint64_t count = 0;
  auto next = values.begin();
  for (const ManifestEntry& entry : manifest) {
    if (!entry.IsUploaded()) continue;
    const TensorView& tensor = *next++;
    if (entry.role != Role::kSum) continue;
    count += entry.type.elements();
    if (count > kMostSecureSumValues)
      return InvalidArgument("the job's sums are too large to mask");
    RETURN_IF_ERROR(Within(AppendWords(tensor, words), "tensor {}", Quoted(entry.name)));
  }
  return words;
}

double ApplyNoise(const v1::Privacy& privacy, UpdateValues& update) {
  if (!AddsNoise(privacy) && !privacy.votes()) return 0;
  const double norm = NormOf(update.Views());
  double vote = privacy.votes() ? ClipVote(norm, privacy.clip_norm()) : 0;
  if (!AddsNoise(privacy)) return vote;

  const Secret seed = RandomSecret();
  const double factor = ClipFactor(norm, privacy.clip_norm());
  uint64_t stream = 0;
  update.Rewrite([&](size_t /*tensor*/, const TensorView& values, uint32_t index) {
    const std::span<double> chunk = ChunkValues(values, index);
    for (double& value : chunk) value *= factor;
    AddNoise(seed, stream++, privacy.noise_stddev(), chunk);
    return chunk;
  });
  AddNoise(seed, kVoteStream, privacy.vote_stddev(), std::span(&vote, 1));
  return vote;
}

}  // namespace fedpress::internal
