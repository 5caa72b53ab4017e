#include "server/transfer/patcher.h"

#include <ranges>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {

Patcher::Patcher(const Store& store, const JobCodecs& codecs, ThreadPool& pool)
    : store_(store), pool_(pool) {
  std::vector<SharedSpec> specs(codecs.distinct.size());
  for (uint32_t position = 0; position < codecs.index_of.size(); ++position) {
    const TensorSlot& slot = store.job().tensors[position];
    if (!codecs[position].patch) continue;
    SharedSpec& spec = specs[codecs.index_of[position]];
    if (spec == nullptr) spec = Shared(*codecs[position].patch);
    targets_.push_back({position, slot.name, slot.MasterType(), spec});
    signature_ = Hash64(spec->info.id, Hash64(position, signature_));
    target_bytes_ += slot.type.bytes();
  }
}

Result<Edition> Patcher::Load() const {
  const std::optional<PatchChain>& chain = store_.head().chain;
  if (!chain || chain->signature != signature_)
    return Edition::Plain(store_.head(), store_.master());
  ASSIGN_OR_RETURN(const MappedModel reference, store_.snapshot().ReadModel(chain->reference));
  Edition edition{EditionId(store_.head()), SharedModel(store_.master(), reference)};
  edition.codec_states = chain->codec_states;
  for (const StoredPatch& stored : chain->patches) {
    RETURN_IF_ERROR(store_.snapshot().Verify(stored.file));
    ASSIGN_OR_RETURN(edition.patches.emplace_back(), MapPatch(stored));
  }
  return edition;
}

Result<Edition> Patcher::Advance(const Edition& current, PreparedCommit& next,
                                 uint64_t seed) const {
  if (targets_.empty()) return Edition::Plain(next.commit, next.master);
  std::map<std::string, TensorType> types;
  std::map<std::string, CodecState> states = current.codec_states;
  for (const Target& target : targets_) {
    types.emplace(target.name, target.type);
    states.try_emplace(target.name);
  }
  ASSIGN_OR_RETURN(
      ModelWriter reference,
      ModelWriter::Create(store_.PathFor(next.commit, kReferenceExtension), std::move(types)));
  std::vector<Mapping> records(targets_.size());
  RETURN_IF_ERROR(pool_.ParallelFor(targets_.size(), [&](size_t i) -> Status {
    const std::string& name = targets_[i].name;
    ASSIGN_OR_RETURN(records[i], Within(Step(targets_[i], current.values.At(name).bytes,
                                             next.master.tensors.at(name).bytes, Hash64(name, seed),
                                             states.at(name), reference),
                                        "tensor {}", Quoted(name)));
    return {};
  }));
  RETURN_IF_ERROR(current.values.checksums().Check());
  std::erase_if(states, [](const auto& entry) { return entry.second == CodecState{}; });

  ASSIGN_OR_RETURN(DraftFile patch_file,
                   DraftFile::Create(store_.PathFor(next.commit, kPatchExtension)));
  StoredPatch stored{.base = current.id};
  for (const Mapping& run : records) {
    RETURN_IF_ERROR(patch_file.file().WriteAt(stored.bytes, run.bytes));
    stored.bytes += run.bytes.size();
  }
  ASSIGN_OR_RETURN(stored.file, store_.Publish(patch_file));
  PatchChain chain{.signature = signature_, .codec_states = states};
  ASSIGN_OR_RETURN(chain.reference, store_.Publish(reference.draft()));
  ASSIGN_OR_RETURN(const MappedModel mapped, MapStoredModel(reference.draft().destination()));

  Edition edition{EditionId(next.commit), SharedModel(next.master, mapped)};
  edition.codec_states = std::move(states);
  ASSIGN_OR_RETURN(edition.patches.emplace_back(), MapPatch(stored));
  uint64_t bytes = stored.bytes;
  for (const auto& older : std::views::reverse(current.patches)) {
    bytes += older->stored.bytes;
    if (bytes > target_bytes_ || edition.patches.size() == kMaxPatches) break;
    edition.patches.insert(edition.patches.begin(), older);
  }
  for (const auto& patch : edition.patches) chain.patches.push_back(patch->stored);
  next.commit.chain = std::move(chain);
  return edition;
}

Result<Mapping> Patcher::Step(const Target& target, ByteView reference, ByteView master,
                              uint64_t seed, CodecState& state,
                              const ModelWriter& next_reference) const {
  const DType dtype = target.type.dtype();
  Buffer gap(master.size());
  Difference(dtype, master, reference, {}, gap.bytes());
  ASSIGN_OR_RETURN(
      const TensorEncoder encoder,
      TensorEncoder::Plan(*target.spec, {target.type, dtype, gap.bytes(), seed, &state}));
  SpillingBuffer records(store_.epoch_folder());
  Buffer values;
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    const Chunk chunk = encoder.chunk(index);
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    RETURN_IF_ERROR(
        records.Append(SerializeRecord({target.position, index, target.spec->info.id, payload})));
    Copy(Slice(reference, dtype, chunk), values.Reset(chunk.count * SizeOf(dtype)));
    RETURN_IF_ERROR(ApplyPatchChunk(*target.spec->codec, chunk, payload, dtype, values.bytes()));
    RETURN_IF_ERROR(CheckFinite(dtype, values.bytes()));
    RETURN_IF_ERROR(next_reference.Write(target.name, chunk.first, dtype, values.bytes()));
  }
  return records.Finish();
}

Result<std::shared_ptr<const Patch>> Patcher::MapPatch(StoredPatch stored) const {
  ASSIGN_OR_RETURN(const File file, File::Open(store_.snapshot().folder / stored.file.path));
  ASSIGN_OR_RETURN(const Mapping original, file.Map());
  // Downloads trust these records' lengths, so they come from a copy that nothing can damage.
  SpillingBuffer copy(store_.epoch_folder());
  RETURN_IF_ERROR(copy.Append(original.bytes));
  ASSIGN_OR_RETURN(const Mapping mapping, copy.Finish());
  Patch patch{std::move(stored), std::vector<Mapping>(store_.job().tensors.size())};
  ByteView rest = mapping.bytes;
  for (const Target& target : targets_) {
    uint64_t chunks = ChunkCount(target.type);
    const ByteView from = std::exchange(rest, SkipRecords(rest, chunks));
    patch.records[target.position] = {from.first(from.size() - rest.size()), mapping.owner};
  }
  return std::make_shared<const Patch>(std::move(patch));
}

}  // namespace fedpress
