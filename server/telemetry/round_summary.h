#ifndef FEDPRESS_SERVER_TELEMETRY_ROUND_SUMMARY_H_
#define FEDPRESS_SERVER_TELEMETRY_ROUND_SUMMARY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "server/storage/records.h"

namespace fedpress {

// A round's record without the lists of clients.
struct RoundSummary {
  struct Evaluated {
    Metrics metrics;
    Metrics client_metrics;
    Metrics server_metrics;
    size_t clients = 0;
    int64_t examples = 0;
    Traffic traffic;
    std::string failure;
    std::string warning;
  };

  static RoundSummary Of(const Commit& commit);

  uint32_t round = 0;
  size_t clients = 0;
  int64_t examples = 0;
  Metrics metrics;
  Traffic traffic;
  double seconds = 0;
  std::string closed_at;
  std::string failure;
  std::optional<Evaluated> evaluation;
  std::optional<SecureSummary> secure;
  std::optional<PrivacySpent> privacy;
  bool is_lost = false;  // Its record is; so only `round` is known.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_ROUND_SUMMARY_H_
