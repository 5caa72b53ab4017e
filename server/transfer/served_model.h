#ifndef FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_
#define FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "core/mutex.h"
#include "server/transfer/catch_ups.h"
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
  double drift = 0;        // What a catch-up patch adds to the client's.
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
  // `round` has led to the model. `fallback` is null, or for clients on the fallback chain.
  ServedModel(SharedModel master, Edition edition, const PatchEncoder& patches, uint32_t round,
              uint64_t seed, const EncodedModel::Context& context,
              std::unique_ptr<ServedModel> fallback = nullptr)
      : master_(std::move(master)),
        edition_(std::move(edition)),
        round_(round),
        model_(edition_.values, seed, context),
        catch_ups_(edition_, patches, round, seed),
        fallback_(std::move(fallback)) {}

  // The one to ask about a client with these terms.
  ServedModel& For(const Terms& terms) {
    return terms.takes_fallback_patches && fallback_ != nullptr ? *fallback_ : *this;
  }

  const Edition& edition() const { return edition_; }
  const SharedModel& master() const { return master_; }
  double most_drift() const { return catch_ups_.most_drift(); }

  // The encoded tensors, by position in the manifest; empty for those that are frozen or local. The
  // first call for these terms encodes the tensors, or waits for another that does.
  using Records = std::shared_ptr<const std::vector<Mapping>>;
  Result<Records> WholeTensors(const Terms& terms);

  // Whether Pack would find nothing to encode.
  bool IsEncodedFor(const Terms& terms, uint64_t held) const;

  // Whether patches lead here from the job's first model, and from `held` none do.
  bool IsCloserToFirstModel(const Terms& terms, uint64_t held) const;

  // For a client that holds the edition `held`, or the first model under its id: the patches that
  // it missed, one that catches up with them, or the whole tensors; whichever is smallest.
  Result<DownloadPlan> Pack(const Terms& terms, uint64_t held, const FrozenWanted& frozen);

 private:
  Records Find(const Terms& terms) const;
  size_t CountMissed(const Terms& terms, uint64_t held) const;  // 0 if no patches lead here.

  const SharedModel master_;
  const Edition edition_;
  const uint32_t round_;
  EncodedModel model_;
  CatchUps catch_ups_;
  const std::unique_ptr<ServedModel> fallback_;

  mutable Mutex mutex_;                                              // Never held during an encode.
  std::map<uint64_t, Records> records_ FEDPRESS_GUARDED_BY(mutex_);  // By manifest id.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_SERVED_MODEL_H_
