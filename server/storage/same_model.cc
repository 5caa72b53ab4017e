// Whether a model is the one that a stored job began with.

#include <algorithm>

#include <fmt/format.h>

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

// What differs between the stored job and the one now asked for, or "".
std::string Difference(const JobRecord& job, const ModelView& model,
                       const std::vector<TensorSlot>& tensors) {
  for (size_t i = 0; i < std::max(job.tensors.size(), tensors.size()); ++i) {
    if (i < job.tensors.size() && (i == tensors.size() || job.tensors[i].name < tensors[i].name)) {
      return fmt::format("tensor {} is gone, or tied to another", Quoted(job.tensors[i].name));
    }
    const TensorSlot& now = tensors[i];
    if (i == job.tensors.size() || job.tensors[i].name != now.name) {
      return fmt::format("tensor {} is new", Quoted(now.name));
    }
    const TensorSlot& was = job.tensors[i];
    if (was.aliases != now.aliases)
      return fmt::format("tensor {} is tied to other names", Quoted(now.name));
    if (was != now) {
      return fmt::format("tensor {} was {} {} and is now {} {}", Quoted(now.name), NameOf(was.role),
                         was.type.ToString(), NameOf(now.role), now.type.ToString());
    }
    if (job.initial_hashes[i] != Hash64(model.tensors.at(now.name).bytes)) {
      return fmt::format("tensor {} has other initial values", Quoted(now.name));
    }
  }
  return "";
}

}  // namespace

Status Snapshot::CheckSameModel(const ModelView& model,
                                const std::vector<TensorSlot>& tensors) const {
  const std::string difference = Difference(job, model, tensors);
  if (difference.empty()) return {};
  return FailedPrecondition(
      "{} holds a job with another model: {}. Undo the change to resume that job, or set a new "
      "server.state_dir to start another",
      folder.string(), difference);
}

}  // namespace fedpress
