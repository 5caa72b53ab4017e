#ifndef FEDPRESS_CLIENT_SESSION_HELD_MODEL_H_
#define FEDPRESS_CLIENT_SESSION_HELD_MODEL_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/session/download_log.h"
#include "client/session/frozen_cache.h"
#include "client/session/held_tensor.h"
#include "compression/chunk_order.h"
#include "compression/manifest.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// The client's copy of the server's model, and the download that fills it. It keeps itself in the
// state folder.
class HeldModel {
 public:
  // Starts with the manifest and the version that `folder` has, which are all that a check-in
  // needs. All arguments must outlive this.
  HeldModel(const StateFolder& folder, FrozenCache& frozen, const CodecRegistry& registry);

  // Must come before any use of the values.
  void LoadValues();

  // The version to claim at check-in. It is 0, which brings a full download, if none is held whole,
  // if the values that patches would build on have been damaged, or if it has drifted too far.
  uint64_t VerifiedVersion();
  void DropIfDueForFreshStart();  // Only the last of those.

  // 0 unless the client has all tensors of a version, frozen ones aside.
  uint64_t version() const { return version_ == shipped_id_ ? 0 : version_; }
  uint64_t manifest_id() const { return manifest_id_; }
  const Manifest& manifest() const { return *manifest_; }

  // These take the manifest of a task or a download; `bytes` may be empty if `id` is the one held.
  // The first only passes it to `check`. The second drops what was held under another manifest.
  Status CheckManifest(uint64_t id, ByteView bytes,
                       const std::function<Status(const Manifest&)>& check) const;
  Status AdoptManifest(uint64_t id, ByteView bytes);

  // The positions of the frozen tensors that are not held: all, or those that `weights` has.
  std::vector<uint32_t> MissingFrozen(const Model* weights = nullptr) const;

  // These take values of the job's first model, by position. After the second, a download builds
  // on them, and `id` is the version to claim.
  Status AdoptFrozen(std::span<const ByteView> values);
  void AdoptPatched(uint64_t id, std::span<const ByteView> values);
  bool builds_on(uint64_t id) const { return id != 0 && version_ == id; }

  // Takes up a download of this version that an earlier run has left, if there is one.
  void RestoreDownload(uint64_t version);

  // Fills in what is held, what `weights` needs, and where a broken download stopped.
  void Describe(const Model& weights, v1::DownloadRequest& request);

  // True if the request was to resume, and the server has begun anew with frozen chunks that have
  // arrived since the first request. The download is then forgotten, and should be asked for again.
  bool DropIfStale(const v1::DownloadRequest& request, const v1::DownloadHeader& header);

  // Roughly what a download of this version still has to move, if all of it is `bytes` without the
  // frozen tensors.
  uint64_t BytesToFetch(uint64_t version, uint64_t bytes) const;

  // A download, after AdoptManifest: its header, each frame, and its end.
  Status Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header);
  Status Take(ByteView frame);
  Status End();

  // Copies the model into tensors that have passed CheckFitsJob. Fails if the model or a frozen
  // tensor turns out damaged; it is then missing.
  Status HandOver(Model& weights, const std::function<HeadStart(const ManifestEntry&)>& head_start);

  // The values of the frozen tensor at this position, if it is that one, is held, and came exactly.
  std::optional<Tensor> FrozenLike(const TensorSlot& slot, uint32_t position);

  // Reads the whole model. If that fails, the client holds no version, and this returns true.
  bool DropIfDamaged();

  const HeldTensor& tensor(uint32_t position) const { return tensors_[position]; }

  // How much less memory it takes than its values would in master precision, by being quantized.
  uint64_t SavedBytes() const;

  // The dtypes in which the app has received each tensor during the open task; its update is
  // relative to those values. Restoring returns whether the app had received all of the version
  // that is held.
  void ForgetHandOvers();
  void SaveHandOvers(StateWriter& writer) const;
  bool RestoreHandOvers(StateReader& reader);

 private:
  // Each patch may round differently here than on the server, by half a last place. A fresh start
  // now and then keeps even that bounded.
  static constexpr uint64_t kMostPatchesInARow = 4096;

  struct Transfer {
    uint64_t stream_id;
    uint64_t version;
    uint64_t base_version;
    uint32_t patches;
    std::vector<uint32_t> frozen;
    uint32_t held_frozen_chunks;
    ChunkOrder order;
    Prelude prelude;
  };

  Status UseManifest(uint64_t id, ByteView bytes);
  void DropUnusedFrozen();
  void SaveValues();
  Status RestoreValues(StateReader& reader);
  Status RestoreRecords(StateReader& reader);
  void ForgetValues();
  void DropDamaged(const Status& why);
  Status StartTransfer(const v1::DownloadRequest& request, const v1::DownloadHeader& header);
  void DropTransfer();
  bool Replay(ByteView bytes, const FieldPlace& place);
  uint64_t ContentIdOf(uint32_t position) const { return (*manifest_)[position].content_id; }
  bool IsFrozen(const ChunkRecord& record) const;
  Status TakeChunk(const ChunkRecord& record, ByteView bytes);
  Status Apply(const ChunkRecord& record, const std::optional<FieldPlace>& place);
  Status HandOverFrozen(const ManifestEntry& entry, Tensor& tensor);
  uint64_t HashOfPatchedTensors() const;

  const StateFolder& folder_;
  const CodecRegistry& registry_;
  FrozenCache& frozen_;
  DownloadLog log_;
  std::unique_ptr<const Manifest> manifest_ = std::make_unique<Manifest>();
  uint64_t manifest_id_ = 0;
  uint64_t version_ = 0;
  uint64_t shipped_id_ = 0;
  std::optional<uint64_t> patched_hash_;  // Once the values are loaded.
  uint64_t patches_in_a_row_ = 0;
  double drift_ = 0;                 // See v1::DownloadHeader.
  std::vector<HeldTensor> tensors_;  // By position.
  std::optional<Transfer> transfer_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HELD_MODEL_H_
