#ifndef FEDPRESS_CLIENT_SESSION_UPDATE_VALUES_H_
#define FEDPRESS_CLIENT_SESSION_UPDATE_VALUES_H_

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/held_model.h"
#include "client/session/residuals.h"

namespace fedpress::internal {

// The values of the open task's update. With a state folder they go straight to its file, a chunk
// at a time, and memory holds none of them.
class UpdateValues {
 public:
  // Gives a chunk's new values.
  using Rewriter =
      std::function<std::span<double>(size_t tensor, const TensorView& values, uint32_t index)>;

  struct GatherOptions {
    bool only_changes = false;  // Floating buffers are differences too, and other buffers zeros.
    bool keeps_sums = false;    // Sums stay as they are even so.
    bool adds_residuals = true;
    std::function<bool(const ManifestEntry&)> started_from_residual;
    bool in_memory = false;  // Even with a folder, for the three functions that need that.
  };

  // All arguments must outlive this.
  UpdateValues(const StateFolder& folder, const HeldModel& base, Residuals& residuals)
      : folder_(folder), base_(base), residuals_(residuals) {}

  // Takes the values from `trained`, which has passed CheckFitsJob. Fails, naming the tensor, with
  // kInvalidArgument for a value that is not finite; and with kDataLoss if `base` cannot be read.
  Status Gather(const Model& trained, const GatherOptions& how, const std::stop_token& stop);

  // These three need the values in memory. The first has every uploaded tensor, and the second
  // replaces each chunk of the floating ones.
  std::vector<TensorView> Views();
  void Rewrite(const Rewriter& rewrite);
  void AddResiduals();

  // Only for a tensor that is uploaded, and not empty.
  TensorUpdate& operator[](const ManifestEntry& entry) { return tensors_[entry.name]; }

  // Makes the update durable, or the header alone if nothing was gathered.
  void Save(const v1::UploadHeader& header);
  // Loads what an earlier run has saved, and calls `check` unless it is damaged.
  bool Restore(v1::UploadHeader& header, bool has_values, bool in_memory,
               const std::function<Status()>& check);

  // Whether a file has the values, which KeepAsResiduals can then hand on.
  bool is_saved() const { return is_saved_; }
  void KeepAsResiduals(const v1::UploadHeader& header);

  // Without a folder, the memory stays for the next update, unless the second frees it.
  void Drop();
  void FreeSpareMemory();

 private:
  Status GatherTensor(uint32_t position, const Model& trained, const GatherOptions& how);
  Status RestoreTensors(StateReader& reader, bool in_memory);

  const StateFolder& folder_;
  const HeldModel& base_;
  Residuals& residuals_;
  TensorUpdates tensors_;
  std::optional<StateDraft> draft_;  // From Gather to Save.
  bool is_saved_ = false;
  bool has_freed_memory_ = false;
};

// Calls step(position) for each tensor that has something to upload. A failure names the tensor.
Status ForEachUploaded(const Manifest& manifest, const std::stop_token& stop,
                       const std::function<Status(uint32_t position)>& step);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_UPDATE_VALUES_H_
