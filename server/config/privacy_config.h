// The job file's [privacy] table.

#ifndef FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "privacy/noise.h"
#include "server/storage/records.h"

namespace fedpress {

class TomlReader;
struct JobConfig;

struct PrivacyConfig {
  // Refuses what cannot work with the job's other tables, which have been read.
  static PrivacyConfig Read(TomlReader& table, TomlReader& aggregation, const JobConfig& job);

  bool IsDifferential() const { return clip_norm.has_value(); }
  bool IsOn() const { return secure || IsDifferential(); }
  bool WithholdsReports() const { return IsDifferential() && !releases_metrics; }

  // The settings that may not change once a job has started, by key.
  std::map<std::string, std::string> FixedSettings() const;

  // Opens the privacy account of a new job. Fails if the budget allows no round.
  Result<std::optional<PrivacySpent>> Begin(uint32_t rounds) const;
  PrivacySpent Charged(PrivacySpent spent, uint32_t rounds_charged) const;

  NoisePlan Noise(const PrivacySpent& spent, size_t clients_per_round) const;

  bool secure = false;
  int bits = 8;
  std::optional<double> range;
  Milliseconds step_timeout = std::chrono::seconds(30);

  std::optional<double> clip_norm;
  std::optional<double> clip_quantile;
  std::optional<double> noise_multiplier;
  std::optional<double> epsilon;
  double delta = 1e-6;
  bool clients_add_noise = false;
  std::optional<double> sampling_rate;
  bool releases_metrics = false;
  std::string where_epsilon;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_
