#ifndef FEDPRESS_SERVER_TRANSFER_NEGOTIATOR_H_
#define FEDPRESS_SERVER_TRANSFER_NEGOTIATOR_H_

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "compression/manifest.h"
#include "compression/negotiation.h"
#include "core/mutex.h"
#include "server/config/job_tensors.h"
#include "server/storage/records.h"
#include "server/transfer/encoded_model.h"

namespace fedpress {

// What was agreed with every client that has the same codecs.
struct Terms {
  Manifest manifest;
  std::string manifest_bytes;
  uint64_t manifest_id = 0;
  std::vector<Mapping> frozen_records;  // By position in the manifest.
  FirstModelIds first_model;
  bool takes_fallback_patches = false;
  bool has_low_rank = false;  // So no server of the first release has any part in this job.

  // For tasks: the upload specs that say more than the manifest (see ForManifest), each with the
  // positions of its tensors.
  std::map<std::string, std::vector<uint32_t>> upload_specs;
};

// The codecs for a lossless evaluation. Frozen tensors stay as clients have them cached.
JobCodecs EvaluationCodecs(std::span<const TensorSlot> tensors, JobCodecs codecs);

// Turns capability lists into terms, and remembers them. Thread-safe.
class Negotiator {
 public:
  // `job` and `frozen` must outlive this.
  Negotiator(const JobRecord& job, JobCodecs codecs, EncodedModel& frozen);

  // The first use of a codec for a frozen tensor encodes that tensor.
  Result<std::shared_ptr<const Terms>> TermsFor(ByteView capability_list);

  // Whether TermsFor would return at once, without encoding anything.
  bool IsQuick(ByteView capability_list);

 private:
  Result<Capabilities> RelevantPart(ByteView capability_list) const;
  std::shared_ptr<const Terms> Find(const std::string& key);
  Result<Terms> Agree(const Capabilities& capabilities) const;

  const JobRecord& job_;
  const JobCodecs codecs_;
  EncodedModel& frozen_;
  std::set<CodecId> ids_in_use_;

  Mutex mutex_;  // Never held during an encode.
  std::map<std::string, std::shared_ptr<const Terms>> terms_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_NEGOTIATOR_H_
