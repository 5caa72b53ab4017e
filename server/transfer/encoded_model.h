#ifndef FEDPRESS_SERVER_TRANSFER_ENCODED_MODEL_H_
#define FEDPRESS_SERVER_TRANSFER_ENCODED_MODEL_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compression/manifest.h"
#include "core/mutex.h"
#include "core/thread_pool.h"
#include "server/transfer/download_warnings.h"
#include "server/transfer/shared_model.h"

namespace fedpress {

// A model's tensors as chunk records, ready to send. Each is encoded once per codec, on first use,
// and all downloads share those bytes. Large ones live in unnamed files. Thread-safe.
class EncodedModel {
 public:
  // What all of a server's models share.
  struct Context {
    Path scratch_folder;
    ThreadPool& pool;
    std::function<void(const std::string&)> warn;
    std::function<Status(const Checksums&)> check_unchanged;
    std::unique_ptr<DownloadWarnings> warnings = std::make_unique<DownloadWarnings>();
  };

  EncodedModel(SharedModel values, uint64_t seed, const Context& context)
      : values_(std::move(values)), seed_(seed), context_(context) {}

  // One run of records for each entry; an empty one if the tensor is local or not in this model.
  // Values that an entry's codec cannot carry go as `none`, with a warning: the master is sound,
  // and refusing every client would end the job. A codec that harms a tensor gets a warning too.
  Result<std::vector<Mapping>> Records(const Manifest& manifest);

 private:
  struct Encoding {
    uint32_t position;
    SharedSpec spec;
    Mapping records;
  };

  const Encoding* Find(uint32_t position, const CodecSpec& spec) const FEDPRESS_REQUIRES(mutex_);
  Result<Mapping> EncodeAndCheck(uint32_t position, const ManifestEntry& entry,
                                 DownloadFault& fault) const;
  Result<Mapping> Encode(uint32_t position, const TensorSlot& slot, const CodecSpec& spec) const;

  const SharedModel values_;
  const uint64_t seed_;
  const Context& context_;

  mutable Mutex mutex_;
  std::vector<Encoding> encodings_ FEDPRESS_GUARDED_BY(mutex_);  // In order of position.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_ENCODED_MODEL_H_
