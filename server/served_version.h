#ifndef FEDPRESS_SERVER_SERVED_VERSION_H_
#define FEDPRESS_SERVER_SERVED_VERSION_H_

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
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

  // By position in the manifest; empty for those that are frozen or local. The first call for these
  // terms encodes the tensors, or waits for another that does.
  using Records = std::shared_ptr<const std::vector<Mapping>>;
  Result<Records> WholeTensors(const Terms& terms);
  bool IsEncodedFor(const Terms& terms) const { return Find(terms) != nullptr; }

  // For a client that holds the edition `held`: the patches that it missed or the whole tensors,
  // whichever is smaller.
  Result<Parcel> Pack(const Terms& terms, uint64_t held, const std::set<uint32_t>& frozen_tensors);

 private:
  Records Find(const Terms& terms) const;

  const bool is_evaluation_;
  const uint64_t id_;
  const uint32_t round_;
  const uint64_t seed_;
  const std::chrono::milliseconds last_round_time_;
  const std::optional<PrivacySpent> account_;
  const SharedModel master_;
  const Edition edition_;
  EncodedModel model_;

  mutable std::mutex mutex_;             // Never held during an encode.
  std::map<uint64_t, Records> records_;  // By manifest id.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SERVED_VERSION_H_
