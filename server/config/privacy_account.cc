#include "server/config/privacy_account.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/errors.h"
#include "server/accounting/accountant.h"

namespace fedpress {
namespace {

// By how many clip norms one client can have moved all that is released, if nothing is sampled.
double SensitivityOf(const PrivacyConfig& config, const PrivacySpent& spent) {
  if (config.noise != NoiseKind::kFtrl) return std::sqrt(spent.rounds_charged);
  // The limits could not be kept for the clients of unknown rounds. The votes on the clip norm have
  // independent noise, for which the sensitivity is no higher.
  return spent.correlation.Sensitivity(spent.rounds_run, config.limits) +
         spent.rounds_unknown * spent.correlation.Sensitivity(spent.rounds_run, {.max_rounds = 1});
}

double EpsilonOf(const PrivacyConfig& config, const PrivacySpent& spent) {
  return config.sampling_rate
             ? SampledEpsilon(*config.sampling_rate, spent.noise_multiplier, spent.rounds_charged,
                              spent.delta)
             : GaussianEpsilon(SensitivityOf(config, spent) / spent.noise_multiplier, spent.delta);
}

PrivacySpent WithMoreRounds(const PrivacyConfig& config, PrivacySpent spent, uint32_t rounds) {
  spent.rounds_run += rounds;
  const uint32_t most = config.limits.IsOn()
                            ? config.limits.MostOf(spent.rounds_run) + spent.rounds_unknown
                            : UINT32_MAX;
  spent.rounds_charged =
      std::max(spent.rounds_charged, std::min(spent.rounds_charged + rounds, most));
  return spent;
}

}  // namespace

Result<std::optional<PrivacySpent>> OpenAccount(const PrivacyConfig& config, uint32_t rounds) {
  if (!config.IsDifferential()) return std::nullopt;
  PrivacySpent spent{.clip_norm = config.clip_norm.value(), .delta = config.delta};
  if (config.noise == NoiseKind::kFtrl)
    spent.correlation = BufferedToeplitz::Optimize(rounds, config.limits);
  PrivacySpent at_end = WithMoreRounds(config, spent, rounds);
  const auto epsilon_of = [&](double multiplier) {
    at_end.noise_multiplier = multiplier;
    return EpsilonOf(config, at_end);
  };
  const std::optional<double> multiplier = config.noise_multiplier
                                               ? config.noise_multiplier
                                               : LeastNoise(epsilon_of, config.epsilon.value());
  if (!multiplier)
    return InvalidArgument("{}: no amount of noise reaches it at this delta", config.where_epsilon);
  spent.noise_multiplier = *multiplier;
  spent = Settled(config, std::move(spent));
  if (config.epsilon && spent.next_epsilon > *config.epsilon) {
    return InvalidArgument("{}: with this noise, the first round alone costs {:.4g}",
                           config.where_epsilon, spent.next_epsilon);
  }
  return spent;
}

PrivacySpent Settled(const PrivacyConfig& config, PrivacySpent spent) {
  spent.epsilon = std::max(spent.epsilon, EpsilonOf(config, spent));
  spent.next_epsilon = std::max(spent.epsilon, EpsilonOf(config, WithMoreRounds(config, spent, 1)));
  return spent;
}

PrivacySpent AfterMoreRounds(const PrivacyConfig& config, PrivacySpent spent, uint32_t rounds) {
  return Settled(config, WithMoreRounds(config, std::move(spent), rounds));
}

Result<PrivacySpent> ChargedForUnrecorded(const Snapshot& snapshot, bool was_unmasking) {
  ASSIGN_OR_RETURN(const PrivacyConfig config, PrivacyConfig::OfFixed(snapshot.job.privacy));
  PrivacySpent spent = snapshot.head.privacy.value();
  const uint32_t unknown =
      snapshot.lost_rounds + (was_unmasking && ChargesForUnmasking(config) ? 1 : 0);
  if (unknown == 0) return spent;
  spent.rounds_run += snapshot.lost_rounds;
  spent.rounds_unknown += unknown;
  spent.rounds_charged += unknown;
  return Settled(config, std::move(spent));
}

}  // namespace fedpress
