#ifndef FEDPRESS_SERVER_SERVED_VERSION_H_
#define FEDPRESS_SERVER_SERVED_VERSION_H_

#include <chrono>
#include <set>

#include "server/download/encoded_model.h"
#include "server/download/frame_stream.h"
#include "server/download/patcher.h"
#include "server/negotiator.h"

namespace fedpress {

// What one client is to fetch.
struct Parcel {
  FrameStream frames;
  uint64_t id = 0;  // Equal ids mean chunks of the same values, so a download can resume.
  uint64_t uncompressed_bytes = 0;
  bool unchanged = false;  // The client holds this edition.
  uint32_t patches = 0;    // If not zero, patched tensors come as this many patches each.
};

// A committed model as clients get it, to train on or to evaluate. Thread-safe.
class ServedVersion {
 public:
  ServedVersion(const Commit& commit, SharedModel master, Edition edition, bool is_evaluation,
                uint64_t job_seed, const EncodedModel::Workshop& workshop);

  uint64_t id() const { return id_; }
  uint32_t round() const { return round_; }  // The one that trains on it, or that made it.
  bool is_evaluation() const { return is_evaluation_; }
  uint64_t seed() const { return seed_; }  // From the job's seed and the round, so reruns agree.
  std::chrono::milliseconds last_round_time() const { return last_round_time_; }
  const Edition& edition() const { return edition_; }
  const std::optional<PrivacySpent>& account() const { return account_; }
  const SharedModel& master() const { return master_; }

  // By position in the manifest; empty for those that are frozen or local.
  Result<std::vector<Mapping>> WholeTensors(const Terms& terms) {
    return model_.Records(terms.manifest);
  }

  // For a client that holds the edition `held`: the patches that it missed or the whole tensors,
  // whichever is smaller. The first use of a codec encodes the tensors.
  Result<Parcel> Pack(const Terms& terms, uint64_t held, const std::set<uint32_t>& frozen_tensors);

 private:
  const bool is_evaluation_;
  const uint64_t id_;
  const uint32_t round_;
  const uint64_t seed_;
  const std::chrono::milliseconds last_round_time_;
  const std::optional<PrivacySpent> account_;
  const SharedModel master_;
  const Edition edition_;
  EncodedModel model_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SERVED_VERSION_H_
