#include "server/config/privacy_config.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>

#include "core/errors.h"
#include "core/toml_reader.h"
#include "privacy/grid.h"
#include "privacy/neighbourhood.h"
#include "server/config/job_config.h"

namespace fedpress {
namespace {

constexpr std::array kNoiseNames = {"central", "dp-ftrl", "distributed", "client"};

std::optional<NoiseKind> NoiseNamed(std::string_view name) {
  const auto* found = std::ranges::find(kNoiseNames, name);
  if (found == kNoiseNames.end()) return std::nullopt;
  return static_cast<NoiseKind>(found - kNoiseNames.begin());
}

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

// An evaluation closes with whoever has come, so its sum may have fewer clients than it wants.
void ReadSummedReports(TomlReader& table, const JobConfig& job, PrivacyConfig& config) {
  config.sums_reports = table.Boolean("sum_reports").value_or(true) && !config.WithholdsReports();
  const std::optional<RoundRules>& evaluation = job.evaluation.rules;
  if (!config.sums_reports || !evaluation) return;
  if (evaluation->clients_per_round < 2 || evaluation->clients_per_round > kLargestSecureCohort) {
    return table.Warn("secure_aggregation",
                      fmt::format("a secure sum takes 2 to {} clients, so those that evaluate "
                                  "report openly; change evaluation.clients",
                                  kLargestSecureCohort));
  }
  config.smallest_evaluation = FewestInSum(
      static_cast<uint32_t>(std::min(evaluation->clients_per_round, job.round_rules.min_clients)));
}

void CheckNoise(TomlReader& table, const JobConfig& job, const PrivacyConfig& config) {
  if (config.noise == NoiseKind::kDistributed && !config.secure) {
    table.Fail("noise",
               "a client's share of distributed noise does not hide its update, so it needs "
               "secure_aggregation = true");
  }
  if (config.noise != NoiseKind::kFtrl) return;
  if (!config.limits.IsOn()) {
    table.Fail("noise",
               "dp-ftrl gains only if clients take part rarely; set selection.min_separation, "
               "selection.max_rounds, or both");
  }
  if (job.rounds > BufferedToeplitz::kMostRounds) {
    table.Fail("noise", fmt::format("dp-ftrl takes a job.rounds of {} at most",
                                    BufferedToeplitz::kMostRounds));
  }
}

void CheckSampling(TomlReader& table, const RoundRules& rules, const PrivacyConfig& config) {
  if (config.secure)
    table.Fail(
        "sampling_rate",
        "the clients of a secure round learn who else is in it, so the draw would not be secret");
  if (config.noise == NoiseKind::kClient)
    table.Fail("sampling_rate",
               "client noise guards against the server, from which the draw is no secret");
  if (config.limits.IsOn()) {
    table.Fail("sampling_rate",
               "under selection.max_rounds or min_separation a client's rounds are not drawn "
               "independently, as its account needs; use either sampling or limits");
  }
  if (rules.min_clients != rules.clients_per_round || rules.grace || rules.extra_places > 0 ||
      rules.min_waiting > 0 || rules.wait || rules.min_gap.count() > 0) {
    table.Fail("sampling_rate",
               "a sampled round takes every drawn client until round_timeout; drop "
               "job.min_clients, job.grace, and selection's extra_clients, min_waiting, wait and "
               "min_gap");
  }
}

void ReadDifferential(TomlReader& table, const JobConfig& job, PrivacyConfig& config) {
  config.noise_multiplier = table.Number("noise_multiplier", "[0.001, 1e6]");
  config.epsilon = table.Number("epsilon", "(0, inf)");
  config.where_epsilon = table.Where("epsilon");
  config.delta = table.Number("delta", "(0, 1)").value_or(config.delta);
  config.clip_quantile = table.Number("clip_quantile", "(0, 1)");
  config.noise =
      NoiseNamed(table.Choice("noise", {kNoiseNames.begin(), kNoiseNames.end()}).value_or(""))
          .value_or(config.noise);
  config.limits = job.participation;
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
  if (config.sampling_rate) CheckSampling(table, job.round_rules, config);
  CheckNoise(table, job, config);
}

}  // namespace

PrivacyConfig PrivacyConfig::Read(TomlReader& table, TomlReader& aggregation,
                                  const JobConfig& job) {
  PrivacyConfig config;
  config.secure = table.Boolean("secure_aggregation").value_or(false);
  config.clip_norm = table.Number("clip_norm", "[1e-30, 1e30]");
  if (config.secure) ReadSecure(table, job.round_rules, config);
  if (config.clip_norm) ReadDifferential(table, job, config);
  if (config.secure) ReadSummedReports(table, job, config);
  if (config.IsOn()) CheckAggregation(config, aggregation, job);
  for (const char* key : {"bits", "range", "step_timeout", "sum_reports"})
    table.RefuseUnread(key, "it needs secure_aggregation = true");
  for (const char* key : {"noise_multiplier", "epsilon", "delta", "clip_quantile", "noise",
                          "sampling_rate", "release_metrics"})
    table.RefuseUnread(key, "it needs privacy.clip_norm");
  return config;
}

PrivacyConfig::Settings PrivacyConfig::FixedSettings() const {
  Settings settings;
  if (secure) settings["secure_aggregation"] = "true";
  if (!clip_norm) return settings;
  settings["noise"] = NoiseName();
  if (limits.max_rounds) settings["selection.max_rounds"] = std::to_string(*limits.max_rounds);
  if (limits.min_separation > 1)
    settings["selection.min_separation"] = std::to_string(limits.min_separation);
  for (const auto& [key, value] : {std::pair{"clip_norm", clip_norm},
                                   {"clip_quantile", clip_quantile},
                                   {"noise_multiplier", noise_multiplier},
                                   {"sampling_rate", sampling_rate},
                                   {"delta", delta}}) {
    if (value) settings[key] = fmt::to_string(*value);
  }
  return settings;
}

Result<PrivacyConfig> PrivacyConfig::OfFixed(const Settings& settings) try {
  const auto number = [&](const char* key) {
    return settings.contains(key) ? std::optional(std::stod(settings.at(key))) : std::nullopt;
  };
  PrivacyConfig config{.secure = settings.contains("secure_aggregation"),
                       .clip_norm = number("clip_norm"),
                       .clip_quantile = number("clip_quantile"),
                       .noise_multiplier = number("noise_multiplier"),
                       .sampling_rate = number("sampling_rate")};
  if (!config.IsDifferential()) return config;
  config.delta = number("delta").value();
  config.noise = NoiseNamed(settings.at("noise")).value();
  config.limits.max_rounds = number("selection.max_rounds");
  config.limits.min_separation =
      static_cast<uint32_t>(number("selection.min_separation").value_or(1));
  return config;
} catch (const std::exception&) {
  return DataLoss("the job's record has privacy settings that this version does not know");
}

const char* PrivacyConfig::NoiseName() const { return kNoiseNames.at(static_cast<size_t>(noise)); }

// The central vote's noise is the twentieth of the cohort that Andrew et al. suggest, unless that
// would add more than 16% to the update's.
NoisePlan PrivacyConfig::Noise(const PrivacySpent& spent, size_t clients_per_round) const {
  const double vote_stddev =
      noise == NoiseKind::kClient
          ? 2 * spent.noise_multiplier
          : std::max(static_cast<double>(clients_per_round) / 20, spent.noise_multiplier);
  return NoisePlan::For(spent.noise_multiplier, spent.clip_norm, clip_quantile ? vote_stddev : 0);
}

}  // namespace fedpress
