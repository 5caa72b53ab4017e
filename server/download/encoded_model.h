#ifndef FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_
#define FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "compression/manifest.h"
#include "core/model_file.h"
#include "core/thread_pool.h"

namespace fedpress {

// A model's tensors as chunk records, ready to send. Each is encoded once per codec, on first use,
// and all downloads share those bytes. Large ones live in unnamed files. Thread-safe.
class EncodedModel {
 public:
  EncodedModel(MappedModel values, uint64_t seed, Path scratch_folder, ThreadPool& pool)
      : values_(std::move(values)),
        seed_(seed),
        scratch_folder_(std::move(scratch_folder)),
        pool_(pool) {}

  // One run of records for each entry; an empty one if the tensor is local or not in this model.
  Result<std::vector<Mapping>> Records(const Manifest& manifest);

 private:
  Result<Mapping> Encode(uint32_t position, const ManifestEntry& entry) const;

  const MappedModel values_;
  const uint64_t seed_;
  const Path scratch_folder_;
  ThreadPool& pool_;

  std::mutex mutex_;
  std::map<std::pair<uint32_t, std::string>, Mapping> records_;  // By position and codec spec.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_
