#ifndef FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_
#define FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_

#include <map>
#include <memory>
#include <set>
#include <utility>

#include "core/mutex.h"
#include "server/transfer/encoded_model.h"
#include "server/transfer/frame_stream.h"
#include "server/transfer/negotiator.h"
#include "server/transfer/patcher.h"

namespace fedpress {

// What one client is to fetch.
struct DownloadPlan {
  FrameStream frames;
  uint64_t id = 0;  // Equal ids mean chunks of the same values, so a download can resume.
  uint64_t uncompressed_bytes = 0;
  bool unchanged = false;  // The client holds this edition.
  uint32_t patches = 0;    // If not zero, patched tensors come as this many patches each.
  uint32_t first_frozen_chunk = 0;
};

// The frozen tensors that a client lacks.
struct FrozenWanted {
  std::set<uint32_t> positions;
  uint32_t held_chunks = 0;  // Of the first.
};

// A committed model as clients get it, to train on or to evaluate. Thread-safe.
class ServedModel {
 public:
  ServedModel(SharedModel master, Edition edition, uint64_t seed,
              const EncodedModel::Context& context)
      : master_(std::move(master)),
        edition_(std::move(edition)),
        model_(edition_.values, seed, context) {}

  const Edition& edition() const { return edition_; }
  const SharedModel& master() const { return master_; }

  // The encoded tensors, by position in the manifest; empty for those that are frozen or local. The
  // first call for these terms encodes the tensors, or waits for another that does.
  using Records = std::shared_ptr<const std::vector<Mapping>>;
  Result<Records> WholeTensors(const Terms& terms);
  bool IsEncodedFor(const Terms& terms) const { return Find(terms) != nullptr; }

  // For a client that holds the edition `held`: the patches that it missed or the whole tensors,
  // whichever is smaller.
  Result<DownloadPlan> Pack(const Terms& terms, uint64_t held, const FrozenWanted& frozen);

 private:
  Records Find(const Terms& terms) const;

  const SharedModel master_;
  const Edition edition_;
  EncodedModel model_;

  mutable Mutex mutex_;                                              // Never held during an encode.
  std::map<uint64_t, Records> records_ FEDPRESS_GUARDED_BY(mutex_);  // By manifest id.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_
