#include "server/cluster/partial_sum.h"

#include <map>
#include <utility>
#include <vector>

#include "compression/chunking.h"
#include "compression/record_series.h"
#include "core/errors.h"
#include "server/aggregation/fold.h"

namespace fedpress {
namespace {

Result<MappedModel> AddUp(const JobParts& parts, uint64_t version,
                          const std::set<std::string>& clients) {
  const Store& store = parts.store;
  ASSIGN_OR_RETURN(const std::vector<Path> files, store.SpooledFiles(version));
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> updates, OpenSpooledUpdates(files));
  std::erase_if(updates, [&](const SpooledUpdate& update) {
    return !clients.contains(update.participant().name);
  });
  if (updates.size() != clients.size()) return DataLoss("a claimed update has gone from the spool");
  std::vector<Participant> participants = ParticipantsOf(updates);
  ASSIGN_OR_RETURN(std::vector<Member> members,
                   Weigh(updates, participants, store.job().tensors, parts.config,
                         store.head().record.round + 1, parts.workshop.pool));

  std::map<std::string, TensorType> types;
  for (const TensorSlot& slot : store.job().tensors) {
    if (slot.IsUploaded()) types.emplace(slot.name, slot.MasterType());
  }
  ASSIGN_OR_RETURN(ModelWriter sum,
                   ModelWriter::Create(store.epoch_folder() / "sum", std::move(types)));
  RETURN_IF_ERROR(Condense(Cohort(std::move(members), parts.config.registry), store.job().tensors,
                           sum, parts.workshop.pool));
  return MapModel(sum.draft().file().path());  // The mapping outlives the draft.
}

}  // namespace

Status SendPartialSum(const JobParts& parts, uint64_t version, const std::set<std::string>& clients,
                      PartialSum upload, Root& root, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const MappedModel sum, AddUp(parts, version, clients));
  const std::vector<TensorSlot>& slots = parts.store.job().tensors;
  std::vector<ChunkRecord> records;
  RecordSeries series;
  for (uint32_t position = 0; position < slots.size(); ++position) {
    if (!slots[position].IsUploaded()) continue;
    const auto& [type, bytes] = sum.tensors.at(slots[position].name);
    for (uint32_t index = 0; index < ChunkCount(type); ++index) {
      records.push_back({position, index, NoCompression().info.id,
                         Slice(bytes, type.dtype(), ChunkAt(type, index))});
      series.Add(SerializeRecord(records.back()).size());
    }
  }
  upload.bytes = series.bytes();

  upload.write_frames = [&](uint64_t first_chunk, const PartialSum::FrameWriter& write) {
    return series.ForEachFrame(
        first_chunk, [&](size_t chunk) { return SerializeRecord(records[chunk]); },
        [&](ByteView frame, uint64_t /*offset*/) { return write(frame); });
  };
  return root.Send(upload, stop);
}

}  // namespace fedpress
