#include "server/modes/privacy/privacy_terms.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/text.h"
#include "privacy/accountant.h"
#include "privacy/neighbourhood.h"

namespace fedpress {

PrivacyTerms PrivacyTerms::For(const JobConfig& config,
                               const std::optional<PrivacySpent>& account) {
  const PrivacyConfig& privacy = config.privacy;
  PrivacyTerms terms{.withholds_report = privacy.WithholdsReports()};
  if (privacy.secure)
    terms.fewest_in_sum = FewestInSum(static_cast<uint32_t>(config.round_rules.min_clients));
  if (!account || !(privacy.secure || privacy.clients_add_noise)) return terms;
  terms.noise = privacy.clients_add_noise
                    ? privacy.Noise(*account, config.round_rules.clients_per_round)
                    : NoisePlan{account->clip_norm};
  terms.votes = privacy.clip_quantile.has_value();
  return terms;
}

Status CheckCanKeepPrivacy(const PrivacyConfig& config, bool has_sums, const Capabilities& client) {
  for (const auto& [feature, is_needed] : {std::pair{kSecureAggregationFeature, config.secure},
                                           {kSecureSumsFeature, config.secure && has_sums},
                                           {kClientNoiseFeature, config.clients_add_noise}}) {
    if (is_needed && client.trains && !client.features.contains(feature))
      return FailedPrecondition("the job needs the feature {}, which the client lacks", feature);
  }
  return {};
}

std::vector<std::string> DescribePrivacy(const JobConfig& config,
                                         const std::vector<TensorSlot>& tensors,
                                         const std::optional<PrivacySpent>& account) {
  const PrivacyConfig& privacy = config.privacy;
  std::vector<std::string> lines;
  if (privacy.secure) {
    lines.push_back(fmt::format(
        "secure aggregation: updates are rounded to {} bits and masked, in place of "
        "compression.upload, and no sum of fewer than {} is unmasked. The server still sees "
        "names{}{}",
        privacy.bits, PrivacyTerms::For(config, account).fewest_in_sum,
        privacy.WithholdsReports() ? "" : ", each client's examples and metrics",
        privacy.range || account ? ""
                                 : ", and how many clients' changes to a tensor have which size"));
    if (config.insecure) {
      lines.emplace_back(
          "without TLS round keys are not signed, so this server could pose as a client's "
          "neighbours");
    } else if (config.tls.ca && Exists(config.tls.ca_key)) {
      lines.push_back(
          fmt::format("{} is on this server, which could therefore pose as a client's neighbours; "
                      "keep it elsewhere",
                      config.tls.ca_key.string()));
    }
  }
  if (account) {
    const uint32_t most = std::max(config.rounds, account->rounds_charged);
    lines.push_back(fmt::format(
        "differential privacy: {} noise with multiplier {:.4g}; epsilon is {:.4g} so far, and "
        "{:.4g} for a client {} {}, at delta {}",
        privacy.clients_add_noise ? "client" : "central", account->noise_multiplier,
        account->epsilon, privacy.Charged(*account, most).epsilon,
        privacy.sampling_rate ? "after" : "that is in", Counted(most, "round"), account->delta));
    lines.push_back(fmt::format(
        "outside that guarantee are who takes part, when, and the size of their uploads{}",
        privacy.releases_metrics ? "; and every client's examples and metrics" : ""));
    if (privacy.sampling_rate) {
      lines.push_back(fmt::format(
          "the draw must stay secret, so keep the log, the status and the monitor port private. "
          "Whoever watches the network sees who is drawn, and against them epsilon is {:.4g} for a "
          "client that is in all {}",
          Accountant(1, account->noise_multiplier).Epsilon(most, account->delta),
          Counted(most, "round")));
    }
  }
  const auto stays = [](const TensorSlot& slot) {
    return slot.role == Role::kBuffer && !IsFloating(slot.type.dtype());
  };
  if (const auto counter = std::ranges::find_if(tensors, stays);
      privacy.IsOn() && counter != tensors.end()) {
    lines.push_back(fmt::format("integer and boolean buffers, such as {}, keep their values",
                                Quoted(counter->name)));
  }
  return lines;
}

}  // namespace fedpress
