// What a job with a [privacy] table asks of clients.

#ifndef FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_

#include <cstdint>
#include <optional>

#include "compression/negotiation.h"
#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

// See the messages Privacy and SummedReports of proto/federation.proto.
struct PrivacyTerms {
  static PrivacyTerms For(const JobConfig& config, const std::optional<PrivacySpent>& account);

  uint32_t fewest_in_sum = 0;
  NoisePlan noise;
  bool votes = false;
  bool withholds_report = false;
  bool noise_is_distributed = false;

  bool sums_reports = false;
  bool needs_examples = false;
  uint32_t fewest_in_evaluation = 0;
};

Status CheckCanKeepPrivacy(const PrivacyConfig& config, bool has_sums, const Capabilities& client);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_
