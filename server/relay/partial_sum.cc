#include "server/relay/partial_sum.h"

#include <map>
#include <utility>
#include <vector>

#include "compression/chunking.h"
#include "compression/record_series.h"
#include "core/errors.h"
#include "server/aggregation/fold.h"

namespace fedpress {

Result<MappedModel> AddUpUpdates(const JobConfig& config, const Store& store, ThreadPool& pool,
                                 uint64_t version, const std::set<std::string>& clients) {
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> updates, store.OpenSpool(version));
  std::erase_if(updates, [&](const SpooledUpdate& update) {
    return !clients.contains(update.participant().name);
  });
  if (updates.size() != clients.size()) return DataLoss("a claimed update has gone from the spool");
  std::vector<Participant> participants = ParticipantsOf(updates);
  ASSIGN_OR_RETURN(std::vector<Member> members,
                   Weigh(updates, participants, store.job().tensors, config.aggregation,
                         config.registry, store.head().record.round + 1, pool));

  std::map<std::string, TensorType> types;
  for (const TensorSlot& slot : store.job().tensors) {
    if (slot.IsUploaded()) types.emplace(slot.name, slot.MasterType());
  }
  ASSIGN_OR_RETURN(ModelWriter sum,
                   ModelWriter::Create(store.epoch_folder() / "sum", std::move(types)));
  RETURN_IF_ERROR(
      Condense(Cohort(std::move(members), config.registry), store.job().tensors, sum, pool));
  return MapModel(sum.draft().file().path());  // The mapping outlives the draft.
}

Status SendPartialSum(const MappedModel& sum, const std::vector<TensorSlot>& slots,
                      PartialSum upload, Root& root, const std::stop_token& stop) {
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
