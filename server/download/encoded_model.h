#ifndef FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_
#define FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_

#include <functional>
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
  // What all of a server's models share.
  struct Workshop {
    Path scratch_folder;
    ThreadPool& pool;
    std::function<void(const std::string&)> warn;
    std::function<Status(const MappedModel&)> check_unchanged;
  };

  EncodedModel(MappedModel values, uint64_t seed, const Workshop& workshop)
      : values_(std::move(values)), seed_(seed), workshop_(workshop) {}

  // One run of records for each entry; an empty one if the tensor is local or not in this model.
  // Values that an entry's codec cannot carry go as `none`, with a warning: the master is sound,
  // and refusing every client would end the job.
  Result<std::vector<Mapping>> Records(const Manifest& manifest);

 private:
  Result<Mapping> Encode(uint32_t position, const TensorSlot& slot, const CodecSpec& spec) const;

  const MappedModel values_;
  const uint64_t seed_;
  const Workshop& workshop_;

  std::mutex mutex_;
  std::map<std::pair<uint32_t, std::string>, Mapping> records_;  // By position and codec spec.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_DOWNLOAD_ENCODED_MODEL_H_
