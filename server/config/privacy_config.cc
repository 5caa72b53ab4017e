#include "server/config/privacy_config.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "core/errors.h"
#include "core/toml_reader.h"
#include "privacy/accountant.h"
#include "privacy/grid.h"
#include "privacy/neighbourhood.h"
#include "server/config/job_config.h"

namespace fedpress {
namespace {

void CheckAggregation(const PrivacyConfig& privacy, TomlReader& table, const JobConfig& job) {
  const AggregationConfig& config = job.aggregation;
  if (config.strategy->traits().needs_every_update) {
    table.Fail("strategy",
               fmt::format("{} needs each update, and {}",
                           job.hooks.aggregate ? "the aggregate hook" : config.name,
                           privacy.secure ? "secure aggregation gives only their sum"
                                          : "the privacy accountant covers only their sum"));
  }
  if (job.round_rules.IsAsynchronous())
    table.Fail(
        "strategy",
        "fedbuff's rounds overlap, and [privacy] needs a closed set of updates to one model");
  if (config.max_norm) {
    table.Fail("max_norm", privacy.IsDifferential() ? "privacy.clip_norm takes its place"
                                                    : "the server cannot measure a masked update");
  }
  if (!privacy.IsDifferential()) return;
  if (config.strategy->traits().stateful_clients)
    table.Fail("strategy", "clipping and noise would part the server's state from the clients'");
  constexpr const char* kWhy = "under differential privacy every client weighs the same";
  if (table.Has("weighting") && config.by_examples) table.Fail("weighting", kWhy);
  if (config.max_examples) table.Fail("max_examples", kWhy);
}

void ReadSecure(TomlReader& table, const RoundRules& rules, PrivacyConfig& config) {
  config.bits = static_cast<int>(table.Integer("bits", 2, 24).value_or(config.bits));
  config.range = table.Number("range", "[1e-30, 1e30]");
  if (config.range && config.clip_norm)
    table.Fail("range", "the grid follows from clip_norm; more bits make it wider");
  config.step_timeout = table.Duration("step_timeout").value_or(config.step_timeout);
  if (config.step_timeout < Milliseconds(100))
    table.Fail("step_timeout", "must be at least 100 ms");
  if (rules.min_clients < 2 || rules.clients_per_round > kLargestSecureCohort) {
    table.Fail("secure_aggregation",
               fmt::format(
                   "it needs job.min_clients of 2 or more, and job.clients_per_round of {} at most",
                   kLargestSecureCohort));
  }
  if (!FitsRing(rules.clients_per_round, config.bits)) {
    table.Fail("bits", fmt::format("the sum of {} clients' {}-bit values would overflow 32 bits",
                                   rules.clients_per_round, config.bits));
  }
}

void ReadDifferential(TomlReader& table, const JobConfig& job, PrivacyConfig& config) {
  config.noise_multiplier = table.Number("noise_multiplier", "[0.001, 1e6]");
  config.epsilon = table.Number("epsilon", "(0, inf)");
  config.where_epsilon = table.Where("epsilon");
  config.delta = table.Number("delta", "(0, 1)").value_or(config.delta);
  config.clip_quantile = table.Number("clip_quantile", "(0, 1)");
  config.clients_add_noise = table.Choice("noise", {"central", "client"}) == "client";
  config.sampling_rate = table.Number("sampling_rate", "(0, 1)");
  config.releases_metrics = table.Boolean("release_metrics").value_or(false);
  if (!config.noise_multiplier && !config.epsilon)
    table.Fail(
        "clip_norm",
        "it needs noise_multiplier or epsilon; to clip without noise, use aggregation.max_norm");
  if (job.evaluation.rules && !config.releases_metrics) {
    table.Fail("clip_norm",
               "what evaluation.clients report is outside the guarantee; allow that with "
               "release_metrics = true, or evaluate with a command");
  }
  if (!config.sampling_rate) return;

  const RoundRules& rules = job.round_rules;
  if (config.secure)
    table.Fail(
        "sampling_rate",
        "the clients of a secure round learn who else is in it, so the draw would not be secret");
  if (config.clients_add_noise)
    table.Fail("sampling_rate",
               "client noise guards against the server, from which the draw is no secret");
  if (rules.min_clients != rules.clients_per_round || rules.grace || rules.extra_places > 0 ||
      rules.min_waiting > 0 || rules.wait || rules.min_gap.count() > 0) {
    table.Fail("sampling_rate",
               "a sampled round takes every drawn client until round_timeout; drop "
               "job.min_clients, job.grace, and selection's extra_clients, min_waiting, wait and "
               "min_gap");
  }
}

}  // namespace

PrivacyConfig PrivacyConfig::Read(TomlReader& table, TomlReader& aggregation,
                                  const JobConfig& job) {
  PrivacyConfig config;
  config.secure = table.Boolean("secure_aggregation").value_or(false);
  config.clip_norm = table.Number("clip_norm", "[1e-30, 1e30]");
  if (config.secure) ReadSecure(table, job.round_rules, config);
  if (config.clip_norm) ReadDifferential(table, job, config);
  if (config.IsOn()) CheckAggregation(config, aggregation, job);
  for (const char* key : {"bits", "range", "step_timeout"})
    table.RefuseUnread(key, "it needs secure_aggregation = true");
  for (const char* key : {"noise_multiplier", "epsilon", "delta", "clip_quantile", "noise",
                          "sampling_rate", "release_metrics"})
    table.RefuseUnread(key, "it needs privacy.clip_norm");
  return config;
}

std::map<std::string, std::string> PrivacyConfig::FixedSettings() const {
  std::map<std::string, std::string> settings;
  if (secure) settings["secure_aggregation"] = "true";
  if (!clip_norm) return settings;
  settings["noise"] = clients_add_noise ? "client" : "central";
  for (const auto& [key, value] : {std::pair{"clip_norm", clip_norm},
                                   {"clip_quantile", clip_quantile},
                                   {"noise_multiplier", noise_multiplier},
                                   {"sampling_rate", sampling_rate},
                                   {"delta", delta}}) {
    if (value) settings[key] = fmt::to_string(*value);
  }
  return settings;
}

Result<std::optional<PrivacySpent>> PrivacyConfig::Begin(uint32_t rounds) const {
  if (!clip_norm) return std::nullopt;
  const std::optional<double> multiplier =
      noise_multiplier
          ? noise_multiplier
          : Accountant::Calibrate(sampling_rate.value_or(1), rounds, epsilon.value(), delta);
  if (!multiplier)
    return InvalidArgument("{}: no amount of noise reaches it at this delta", where_epsilon);
  const PrivacySpent spent =
      Charged({.noise_multiplier = *multiplier, .clip_norm = *clip_norm, .delta = delta}, 0);
  if (epsilon && spent.next_epsilon > *epsilon)
    return InvalidArgument("{}: with this noise, the first round alone costs {:.4g}", where_epsilon,
                           spent.next_epsilon);
  return spent;
}

PrivacySpent PrivacyConfig::Charged(PrivacySpent spent, uint32_t rounds_charged) const {
  const Accountant accountant(sampling_rate.value_or(1), spent.noise_multiplier);
  spent.rounds_charged = rounds_charged;
  spent.epsilon = accountant.Epsilon(rounds_charged, delta);
  spent.next_epsilon = accountant.Epsilon(rounds_charged + 1, delta);
  return spent;
}

// The central vote's noise is the twentieth of the cohort that Andrew et al. suggest, unless that
// would add more than 16% to the update's.
NoisePlan PrivacyConfig::Noise(const PrivacySpent& spent, size_t clients_per_round) const {
  const double vote_stddev =
      clients_add_noise
          ? 2 * spent.noise_multiplier
          : std::max(static_cast<double>(clients_per_round) / 20, spent.noise_multiplier);
  return NoisePlan::For(spent.noise_multiplier, spent.clip_norm, clip_quantile ? vote_stddev : 0);
}

}  // namespace fedpress
