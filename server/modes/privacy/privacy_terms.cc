#include "server/modes/privacy/privacy_terms.h"

#include <utility>

#include "core/errors.h"
#include "privacy/neighbourhood.h"

namespace fedpress {

PrivacyTerms PrivacyTerms::For(const JobConfig& config,
                               const std::optional<PrivacySpent>& account) {
  const PrivacyConfig& privacy = config.privacy;
  PrivacyTerms terms{.withholds_report = privacy.WithholdsReports(),
                     .noise_is_distributed = privacy.Has(NoiseKind::kDistributed),
                     .sums_reports = privacy.sums_reports,
                     .needs_examples = config.aggregation.by_examples && !privacy.IsDifferential(),
                     .fewest_in_evaluation = FewestInSum(privacy.smallest_evaluation)};
  if (privacy.secure)
    terms.fewest_in_sum = FewestInSum(static_cast<uint32_t>(config.round_rules.min_clients));
  if (!account || (privacy.ServerAddsNoise() && !privacy.secure)) return terms;
  terms.noise = privacy.ServerAddsNoise()
                    ? NoisePlan{account->clip_norm}
                    : privacy.Noise(*account, config.round_rules.clients_per_round);
  terms.votes = privacy.clip_quantile.has_value();
  return terms;
}

Status CheckCanKeepPrivacy(const PrivacyConfig& config, bool has_sums, const Capabilities& client) {
  for (const auto& [feature, is_needed] :
       {std::pair{kSecureAggregationFeature, config.secure},
        {kSecureSumsFeature, config.secure && has_sums},
        {kClientNoiseFeature, config.Has(NoiseKind::kClient)},
        {kDistributedNoiseFeature, config.Has(NoiseKind::kDistributed)}}) {
    if (is_needed && client.trains && !client.features.contains(feature))
      return FailedPrecondition("the job needs the feature {}, which the client lacks", feature);
  }
  return {};
}

}  // namespace fedpress
