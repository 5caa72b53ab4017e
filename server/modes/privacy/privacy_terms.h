// What a job with a [privacy] table asks of clients, and tells its operator.

#ifndef FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compression/negotiation.h"
#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

// See message Privacy of proto/federation.proto.
struct PrivacyTerms {
  static PrivacyTerms For(const JobConfig& config, const std::optional<PrivacySpent>& account);

  uint32_t fewest_in_sum = 0;
  NoisePlan noise;
  bool votes = false;
  bool withholds_report = false;
};

Status CheckCanKeepPrivacy(const PrivacyConfig& config, bool has_sums, const Capabilities& client);

// For the start-up log: what holds, and what is outside it.
std::vector<std::string> DescribePrivacy(const JobConfig& config,
                                         const std::vector<TensorSlot>& tensors,
                                         const std::optional<PrivacySpent>& account);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_PRIVACY_TERMS_H_
