// What a relay and its root must both know about their messages.

#ifndef FEDPRESS_SERVER_JOB_CLAIMS_H_
#define FEDPRESS_SERVER_JOB_CLAIMS_H_

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "core/errors.h"
#include "core/report.h"
#include "schema/relay_generated.h"
#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

inline std::unique_ptr<schema::ClaimT> ToClaim(const Participant& from) {
  auto claim = std::make_unique<schema::ClaimT>();
  claim->name = from.name;
  claim->update_id = from.update_id;
  claim->examples = from.report.examples;
  for (const auto& [name, value] : from.report.metrics) {
    claim->metric_names.push_back(name);
    claim->metric_values.push_back(value);
  }
  claim->bytes = from.bytes;
  claim->certificate = from.certificate;
  claim->clip_vote = from.clip_vote.value_or(0);
  claim->sent_share = from.sent_share.value_or(0);
  return claim;
}

inline Result<Participant> FromClaim(const schema::ClaimT& claim, const JobConfig& job) {
  Participant from{.name = claim.name,
                   .update_id = claim.update_id,
                   .report = {claim.examples},
                   .bytes = claim.bytes,
                   .certificate = claim.certificate};
  if (claim.metric_names.size() != claim.metric_values.size() || !std::isfinite(claim.clip_vote) ||
      claim.certificate.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return InvalidArgument("a claim is malformed");
  }
  for (size_t i = 0; i < claim.metric_names.size(); ++i)
    from.report.metrics[claim.metric_names[i]] = claim.metric_values[i];
  if (job.privacy.clip_quantile) from.clip_vote = claim.clip_vote;
  if (claim.sent_share > 0 && claim.sent_share <= 1) from.sent_share = claim.sent_share;
  RETURN_IF_ERROR(CheckClientName(from.name));
  RETURN_IF_ERROR(CheckReport(from.report));
  return from;
}

// All that it takes to serve a commit.
inline std::vector<StoredFile> FilesForRelays(const Commit& head, const JobRecord& job) {
  std::vector<StoredFile> files = {head.job, head.master, job.fixed, job.token_key};
  if (head.chain) std::ranges::move(head.chain->Files(), std::back_inserter(files));
  return files;
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_CLAIMS_H_
