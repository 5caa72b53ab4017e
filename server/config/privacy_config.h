// The job file's [privacy] table.

#ifndef FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "privacy/noise.h"
#include "server/accounting/limits.h"
#include "server/storage/records.h"

namespace fedpress {

class TomlReader;
struct JobConfig;

enum class NoiseKind : uint8_t { kCentral, kFtrl, kDistributed, kClient };

struct PrivacyConfig {
  using Settings = std::map<std::string, std::string>;

  // Refuses what cannot work with the job's other tables, which have been read.
  static PrivacyConfig Read(TomlReader& table, TomlReader& aggregation, const JobConfig& job);

  // The settings that may not change once a job has started, by key; a key without a dot is in
  // [privacy]. They are all that the account needs, whatever the job file says by now.
  Settings FixedSettings() const;
  static Result<PrivacyConfig> OfFixed(const Settings& settings);

  bool IsDifferential() const { return clip_norm.has_value(); }
  bool IsOn() const { return secure || IsDifferential(); }
  bool Has(NoiseKind kind) const { return IsDifferential() && noise == kind; }
  bool ServerAddsNoise() const { return Has(NoiseKind::kCentral) || Has(NoiseKind::kFtrl); }
  bool WithholdsReports() const { return IsDifferential() && !releases_metrics; }
  const char* NoiseName() const;

  NoisePlan Noise(const PrivacySpent& spent, size_t clients_per_round) const;

  bool secure = false;
  int bits = 8;
  std::optional<double> range;
  Milliseconds step_timeout = std::chrono::seconds(30);
  bool sums_reports = false;
  uint32_t smallest_evaluation = 0;  // If not 0, evaluations are secure sums of its FewestInSum.

  std::optional<double> clip_norm;
  std::optional<double> clip_quantile;
  std::optional<double> noise_multiplier;
  std::optional<double> epsilon;
  double delta = 1e-6;
  NoiseKind noise = NoiseKind::kCentral;
  std::optional<double> sampling_rate;
  ParticipationLimits limits;  // Those of [selection].
  bool releases_metrics = false;
  std::string where_epsilon;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_PRIVACY_CONFIG_H_
