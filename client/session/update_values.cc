#include "client/session/update_values.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "client/session/app_weights.h"
#include "core/errors.h"
#include "core/numeric.h"
#include "core/platform/memory.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

constexpr const char* kUpdateFile = "update";

// Subtract, for any floating dtype; others become zeros.
void SubtractBuffer(DType dtype, MutableBytes values, ByteView handed) {
  if (!IsFloating(dtype)) return std::fill(values.begin(), values.end(), std::byte{0});
  Buffer wide(values.size() / SizeOf(dtype) * sizeof(double));
  Buffer before(wide.size());
  Convert(dtype, values, DType::kF64, wide.bytes());
  Convert(dtype, handed, DType::kF64, before.bytes());
  Subtract(DType::kF64, wide.bytes(), before.bytes());
  Convert(DType::kF64, wide.bytes(), dtype, values);
}

}  // namespace

Status ForEachUploaded(const Manifest& manifest, const std::stop_token& stop,
                       const std::function<Status(uint32_t position)>& step) {
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    if (stop.stop_requested()) return Cancelled("the client was cancelled");
    const ManifestEntry& entry = manifest[position];
    if (!entry.IsUploaded() || entry.type.bytes() == 0) continue;
    const Status done = step(position);
    if (done.ok()) continue;
    const bool is_the_disks =
        done.code() == StatusCode::kDataLoss || done.code() == StatusCode::kIoError;
    return {is_the_disks ? done.code() : StatusCode::kInvalidArgument,
            fmt::format("tensor {}: {}", Quoted(entry.name), done.message())};
  }
  return {};
}

Status UpdateValues::Gather(const Model& trained, const GatherOptions& how,
                            const std::stop_token& stop) {
  Drop();
  // A transport may read far ahead in a fast download. That memory must go back to the system
  // before the update is allocated, or the budget would be exceeded.
  if (std::exchange(has_freed_memory_, false)) ReturnFreeMemory();
  draft_ = folder_.BeginSave(kUpdateFile, StateFormat::kChunks);
  return ForEachUploaded(base_.manifest(), stop,
                         [&](uint32_t position) { return GatherTensor(position, trained, how); });
}

Status UpdateValues::GatherTensor(uint32_t position, const Model& trained,
                                  const GatherOptions& how) {
  const ManifestEntry& entry = base_.manifest()[position];
  ASSIGN_OR_RETURN(const Tensor* tensor, TrainedTensor(entry, trained));
  const TensorType type = entry.MasterType();
  const DType dtype = type.dtype();
  const DType app_dtype = tensor->type().dtype();
  const bool is_trainable = entry.role == Role::kTrainable;
  const bool had_head_start = how.started_from_residual(entry);
  const auto residual =
      is_trainable && (how.adds_residuals || had_head_start) ? residuals_.Open(entry) : nullptr;

  const auto fill = [&](uint32_t index, MutableBytes values) -> Status {
    const ByteView source = Slice(tensor->bytes(), app_dtype, ChunkAt(type, index));
    const bool reads_in_place = is_trainable && app_dtype == dtype;
    if (!reads_in_place) Convert(app_dtype, source, dtype, values);
    if (is_trainable || (how.only_changes && !(how.keeps_sums && entry.role == Role::kSum))) {
      const ByteView owed = residual ? residual(index) : ByteView();
      const Result<ByteView> handed =
          base_.tensor(position).Handed(app_dtype, index, had_head_start ? owed : ByteView());
      if (!handed.ok()) return DataLoss("the held model is damaged: {}", handed.status().message());
      if (is_trainable) {
        Difference(dtype, reads_in_place ? source : values, *handed,
                   how.adds_residuals ? owed : ByteView(), values);
      } else {
        SubtractBuffer(dtype, values, *handed);
      }
    }
    // Last, since it would wait on memory that the steps above have now brought into the cache.
    return CheckFinite(app_dtype, source, entry.type.dtype());
  };
  StoredTensor& stored = tensors_[entry.name].values;
  return how.in_memory ? stored.FillMemory(type, fill)
                       : stored.FillFile(type, draft_.value().writer, fill);
}

std::vector<TensorView> UpdateValues::Views() {
  std::vector<TensorView> views;
  for (const ManifestEntry& entry : base_.manifest()) {
    if (entry.IsUploaded())
      views.push_back({entry.MasterType(), tensors_[entry.name].values.memory()});
  }
  return views;
}

void UpdateValues::Rewrite(const Rewriter& rewrite) {
  size_t tensor = 0;
  for (const ManifestEntry& entry : base_.manifest()) {
    if (!entry.IsUploaded()) continue;
    const MutableBytes values = tensors_[entry.name].values.memory();
    const TensorView view{entry.MasterType(), values};
    for (uint32_t index = 0; IsFloating(view.type.dtype()) && index < ChunkCount(view.type);
         ++index) {
      const Chunk chunk = ChunkAt(view.type, index);
      Convert(DType::kF64, std::as_bytes(rewrite(tensor, view, index)), chunk.dtype,
              Slice(values, chunk.dtype, chunk));
    }
    ++tensor;
  }
}

void UpdateValues::AddResiduals() {
  for (const ManifestEntry& entry : base_.manifest()) {
    if (entry.role != Role::kTrainable) continue;
    const TensorType type = entry.MasterType();
    const MutableBytes values = tensors_[entry.name].values.memory();
    const auto residual = residuals_.Open(entry);
    for (uint32_t index = 0; index < ChunkCount(type); ++index) {
      if (const ByteView owed = residual(index); !owed.empty())
        Add(type.dtype(), Slice(values, type.dtype(), ChunkAt(type, index)), owed);
    }
  }
}

void UpdateValues::Save(const v1::UploadHeader& header) {
  if (!folder_.enabled()) return;
  StateDraft draft = draft_ ? *std::exchange(draft_, std::nullopt)
                            : folder_.BeginSave(kUpdateFile, StateFormat::kChunks);
  for (const ManifestEntry& entry : base_.manifest()) {
    const auto found = tensors_.find(entry.name);
    if (found != tensors_.end() && !found->second.values.is_in_file())
      found->second.values.Save(entry.MasterType(), draft.writer);
  }
  WriteIndex(header, tensors_, draft.writer);
  is_saved_ = folder_.FinishSave(draft);
}

bool UpdateValues::Restore(v1::UploadHeader& header, bool has_values, bool in_memory,
                           const std::function<Status()>& check) {
  return folder_.Load(kUpdateFile, [&](StateReader& reader) -> Status {
    is_saved_ = reader.format() == StateFormat::kChunks;
    if (is_saved_) {
      RETURN_IF_ERROR(ReadIndex(reader, header, tensors_));
    } else if (!header.ParseFromString(reader.Text())) {
      return DataLoss("it holds no update");
    }
    if (has_values) RETURN_IF_ERROR(RestoreTensors(reader, in_memory));
    return check();
  });
}

Status UpdateValues::RestoreTensors(StateReader& reader, bool in_memory) {
  return ForEachUploaded(base_.manifest(), {}, [&](uint32_t position) -> Status {
    const TensorType type = base_.manifest()[position].MasterType();
    StoredTensor& values = tensors_[base_.manifest()[position].name].values;
    if (reader.format() == StateFormat::kWholeTensors) {
      Buffer field;
      reader.Bytes(field);
      values = StoredTensor(std::move(field));
    }
    if (values.size() != type.bytes()) return DataLoss("it has another size");
    return in_memory ? values.Load(type) : Status();
  });
}

void UpdateValues::KeepAsResiduals(const v1::UploadHeader& header) {
  residuals_.KeepUpdate(kUpdateFile, header, std::exchange(tensors_, {}));
}

void UpdateValues::Drop() {
  if (folder_.enabled()) tensors_.clear();
  draft_.reset();
  is_saved_ = false;
  folder_.Drop(kUpdateFile);
}

void UpdateValues::FreeSpareMemory() {
  if (std::erase_if(tensors_, [this](const auto& tensor) { return residuals_.Has(tensor.first); }) >
      0)
    has_freed_memory_ = true;
}

}  // namespace fedpress::internal
