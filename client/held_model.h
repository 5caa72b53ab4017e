#ifndef FEDPRESS_CLIENT_HELD_MODEL_H_
#define FEDPRESS_CLIENT_HELD_MODEL_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compression/chunk_order.h"
#include "compression/manifest.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// The client's copy of the server's model, in master precision, and the download that fills it.
class HeldModel {
 public:
  // The version to claim at check-in. It is 0, which brings a full download, if none is held whole,
  // if the values that patches would build on have been damaged, or after very many patches.
  uint64_t VerifiedVersion();

  bool IsWhole() const { return version_ != 0 && MissingFrozen().empty(); }
  uint64_t manifest_id() const { return manifest_id_; }
  const Manifest& manifest() const { return *manifest_; }

  // Takes the manifest of a task or a download. `bytes` may be empty if `id` is the one held.
  Status AdoptManifest(uint64_t id, ByteView bytes, const CodecRegistry& registry);

  // The positions of the frozen tensors that are not held yet.
  std::vector<uint32_t> MissingFrozen() const;

  // Fills in what is held, what is wanted, and where a broken download stopped.
  void Describe(v1::DownloadRequest& request) const;

  // A download, after AdoptManifest: its header, each frame, and its end.
  Status Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header);
  Status Take(ByteView frame);
  Status End();

  // Copies the model into tensors that have passed CheckFitsJob.
  void HandOver(Model& weights);

  // The exact values of a chunk that the app's tensor of `app_dtype` started from, in master
  // precision: as they were handed over in that dtype or, failing that, the last time.
  void Handed(const ManifestEntry& entry, DType app_dtype, const Chunk& chunk,
              MutableBytes out) const;

 private:
  struct Held {
    Buffer values;
    uint64_t content_id = 0;       // Of a frozen tensor that is whole.
    std::vector<DType> handed_as;  // In this task, oldest first.
  };

  struct Transfer {
    uint64_t stream_id;
    uint64_t version;
    uint64_t base_version;
    uint32_t patches;
    std::vector<uint32_t> frozen;
    ChunkOrder order;
  };

  uint64_t HashOfPatchedTensors() const;

  std::unique_ptr<const Manifest> manifest_ = std::make_unique<Manifest>();
  uint64_t manifest_id_ = 0;
  uint64_t version_ = 0;
  uint64_t patched_hash_ = 0;
  uint64_t patches_in_a_row_ = 0;
  std::map<std::string, Held> tensors_;
  std::optional<Transfer> transfer_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_HELD_MODEL_H_
