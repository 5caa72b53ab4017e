#ifndef FEDPRESS_CLIENT_SESSION_RESIDUALS_H_
#define FEDPRESS_CLIENT_SESSION_RESIDUALS_H_

#include <functional>
#include <string>

#include "client/session/state_folder.h"
#include "client/session/update_file.h"
#include "compression/manifest.h"

namespace fedpress::internal {

// Error feedback: what a biased codec leaves out of one update is kept as a residual, and added to
// the next (Seide et al. 2014). This holds the residuals and the codecs' states, in the state
// folder if there is one.
//
// Writing a residual would cost as much flash as the update did. So where the codec is cheap, the
// accepted update is kept instead, and encoded once more to see what it left out.
class Residuals {
 public:
  // Both arguments must outlive this.
  Residuals(const StateFolder& folder, const CodecRegistry& registry)
      : folder_(folder), registry_(registry) {}

  // `manifest` is the one that the folder has.
  void Load(const Manifest& manifest);
  void Forget() { tensors_.clear(); }

  // Has the id and the token of the last update that went into them. So after a crash between
  // saving them and dropping that update or its task, neither is done twice.
  const v1::UploadHeader& last_update() const { return last_update_; }

  bool Has(const std::string& name) const;
  CodecState StateOf(const std::string& name, const CodecSpec& spec) const;

  // Gives the chunks of a tensor's residual, each valid until this thread's next call. No bytes
  // stand for zeros, which is also what a damaged file gives, after a warning.
  std::function<ByteView(uint32_t index)> Open(const ManifestEntry& entry);

  // Takes over an update that is the job's file of this name. Every codec in it that needs error
  // feedback can plan chunkwise.
  void KeepUpdate(const std::string& file, const v1::UploadHeader& header, TensorUpdates update);

  // Lets `make` put each uploaded tensor's new residual into memory, and saves it before the next.
  void Replace(const Manifest& manifest, const v1::UploadHeader& header,
               const std::function<void(uint32_t position, TensorUpdate&)>& make);

 private:
  Status RestoreFromFirstFormat(StateReader& reader);
  Result<ChunkReader> ReaderOf(const TensorUpdate& tensor, const TensorType& type) const;

  const StateFolder& folder_;
  const CodecRegistry& registry_;
  TensorUpdates tensors_;
  v1::UploadHeader last_update_;
};

// Subtracts from a chunk's `values`, which are f32 or f64, what its payload decodes to.
Status SubtractSent(const Codec& decoder, const Chunk& chunk, ByteView payload, DType dtype,
                    MutableBytes values);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_RESIDUALS_H_
