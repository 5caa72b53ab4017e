// What becomes of a task's examples and metrics: they are sent openly, summed, or withheld.

#ifndef FEDPRESS_CLIENT_SESSION_PRIVATE_REPORT_H_
#define FEDPRESS_CLIENT_SESSION_PRIVATE_REPORT_H_

#include <cstdint>
#include <vector>

#include "fedpress/client.h"
#include "proto/federation.pb.h"
#include "schema/secure_generated.h"

namespace fedpress::internal {

bool WithholdsReport(const v1::Task& task, const ClientOptions& options);

// An evaluation that does is a secure round, without tensors.
bool SumsReport(const v1::Task& task);

// The part of a report that goes into a secure round's sums.
class HiddenReport {
 public:
  // Takes that part out of `header`, so that what is left there may be sent openly.
  HiddenReport(const v1::Task& task, v1::UploadHeader& header);

  void Offer(v1::SecureRequest& request) const;
  std::vector<uint32_t> Words(const schema::ReportLayoutT& layout) const;

 private:
  bool is_summed_;
  bool hides_examples_;
  Report report_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_PRIVATE_REPORT_H_
