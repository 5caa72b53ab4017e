// Patches: a returning client gets only the change since the model that it holds.
//
// The server keeps a reference model that follows the master by encoded steps. Each step encodes
// all that still separates the two, so what one leaves out the next makes up for. Clients apply
// the same steps, and full downloads are of the reference. So a client's distance from the
// reference stays what its last full download made it, however many patches follow.

#ifndef FEDPRESS_SERVER_TRANSFER_PATCHER_H_
#define FEDPRESS_SERVER_TRANSFER_PATCHER_H_

#include <memory>
#include <optional>
#include <vector>

#include "compression/chunking.h"
#include "core/hash.h"
#include "core/thread_pool.h"
#include "server/config/job_tensors.h"
#include "server/storage/store.h"
#include "server/transfer/patch_coding.h"
#include "server/transfer/shared_model.h"

namespace fedpress {

struct Patch {
  StoredPatch stored;
  std::vector<Mapping> records;  // By position in the manifest.
  double drift = 0;              // The squared norm of what a catch-up leaves out.
};

// The model that clients get of one commit.
struct Edition {
  // The master itself, which no patch leads to.
  static Edition Plain(const Commit& commit, const MappedModel& master) {
    return {commit.version, master};
  }

  uint64_t id = 0;     // What clients say that they hold. Other values never have the same id.
  SharedModel values;  // The master, but with the reference's patched tensors.
  std::vector<std::shared_ptr<const Patch>> patches;  // That lead here, oldest first.
  std::map<std::string, CodecState> codec_states;     // By tensor; absent ones are zeros.

  // The master of round 0, where patches are in `lowrank` and can so lead here from it.
  std::optional<SharedModel> first_model;
};

// For the thread that runs the job. After any failure the job can go on with a plain edition, at
// the price of one full download for each client.
class Patcher {
 public:
  // The chain holds this many patches at most, and no more bytes than the tensors themselves.
  static constexpr size_t kMaxPatches = 64;

  // A job under a budget has both chains: a reference can follow only one series of patches.
  enum class Chain : uint8_t { kMain, kFallback };

  Patcher(const Store& store, const JobCodecs& codecs, Chain chain, ThreadPool& pool);

  const PatchEncoder& encoder() const { return encoder_; }

  // The edition of the store's head. It is plain if other tensors or codecs were patched then.
  Result<Edition> Load() const;

  // Writes the step from `current` towards the next master, and enters it in the commit. The main
  // chain must come first.
  Result<Edition> Advance(const Edition& current, PreparedCommit& next, uint64_t seed) const;

 private:
  const PatchChain* StoredChain() const;
  Path PathFor(const Commit& commit, std::string_view extension) const;
  Result<StoredFile> WriteReference(const Edition& current, const EncodedPatch& patch,
                                    const Commit& commit, MappedModel& mapped) const;
  Result<double> UndoneShare(const Edition& current, const MappedModel& next_master) const;
  void AddFirstModel(const Edition& current, Edition& next, PatchChain& chain) const;
  Result<std::shared_ptr<const Patch>> MapPatch(StoredPatch stored) const;
  uint64_t EditionId(const Commit& commit) const { return Hash64(commit.version, signature_); }

  const Store& store_;
  const Chain chain_;
  PatchEncoder encoder_;
  bool has_low_rank_ = false;
  uint64_t signature_ = 0;
  uint64_t target_bytes_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_PATCHER_H_
