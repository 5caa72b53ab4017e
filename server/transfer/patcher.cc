#include "server/transfer/patcher.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "compression/codecs/low_rank.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/aggregation/lag.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {

Patcher::Patcher(const Store& store, const JobCodecs& codecs, Chain chain, ThreadPool& pool)
    : store_(store), chain_(chain), encoder_{{}, store.epoch_folder(), pool} {
  const bool is_main = chain == Chain::kMain;
  if (!is_main && std::ranges::none_of(codecs.distinct, [](const CodecChoices& choices) {
        return choices.fallback_patch.has_value();
      }))
    return;
  std::vector<SharedSpec> specs(codecs.distinct.size());
  for (uint32_t position = 0; position < codecs.index_of.size(); ++position) {
    const TensorSlot& slot = store.job().tensors[position];
    const CodecChoices& choices = codecs[position];
    if (!choices.patch) continue;
    SharedSpec& spec = specs[codecs.index_of[position]];
    if (spec == nullptr)
      spec = Shared(is_main ? *choices.patch : choices.fallback_patch.value_or(*choices.patch));
    encoder_.tensors.push_back({position, slot.name, slot.MasterType(), spec});
    signature_ = Hash64(spec->info.id, Hash64(position, signature_));
    target_bytes_ += slot.type.bytes();
    has_low_rank_ = has_low_rank_ || (is_main && IsLowRank(*spec));
  }
}

// Null if there is none.
const PatchChain* Patcher::StoredChain() const {
  const std::optional<PatchChain>& main = store_.head().chain;
  if (!main) return nullptr;
  if (chain_ == Chain::kMain) return &*main;
  return main->fallback.empty() ? nullptr : main->fallback.data();
}

Path Patcher::PathFor(const Commit& commit, std::string_view extension) const {
  return store_.PathFor(commit,
                        (chain_ == Chain::kMain ? "" : "fallback-") + std::string(extension));
}

Result<Edition> Patcher::Load() const {
  const PatchChain* chain = StoredChain();
  if (chain_ == Chain::kFallback && encoder_.tensors.empty()) return Edition();  // None is served.
  Edition edition = Edition::Plain(store_.head(), store_.master());
  if (has_low_rank_ && store_.head().record.round == 0) edition.first_model = edition.values;
  if (chain == nullptr || chain->signature != signature_) return edition;
  ASSIGN_OR_RETURN(const MappedModel reference, store_.snapshot().ReadModel(chain->reference));
  edition = {EditionId(store_.head()), SharedModel(store_.master(), reference)};
  edition.codec_states = chain->codec_states;
  for (const StoredPatch& stored : chain->patches) {
    RETURN_IF_ERROR(store_.snapshot().Verify(stored.file));
    ASSIGN_OR_RETURN(edition.patches.emplace_back(), MapPatch(stored));
  }
  if (!chain->first_model) return edition;
  if (const Result<MappedModel> first = store_.snapshot().ReadModel(*chain->first_model);
      first.ok())
    edition.first_model = *first;
  return edition;
}

Result<Edition> Patcher::Advance(const Edition& current, PreparedCommit& next,
                                 uint64_t seed) const {
  const bool is_main = chain_ == Chain::kMain;
  if (!is_main && encoder_.tensors.empty()) return Edition();
  if (encoder_.tensors.empty() || (!is_main && !next.commit.chain))
    return Edition::Plain(next.commit, next.master);
  const auto gap = [&](size_t i, Buffer& memory) -> Result<ByteView> {
    const PatchedTensor& tensor = encoder_.tensors[i];
    Difference(tensor.type.dtype(), next.master.tensors.at(tensor.name).bytes,
               current.values.At(tensor.name).bytes, {}, memory.Reset(tensor.type.bytes()));
    return std::as_const(memory).bytes();
  };
  PatchChain chain{.signature = signature_, .codec_states = current.codec_states};
  ASSIGN_OR_RETURN(const EncodedPatch patch, encoder_.Encode(gap, 1, seed, chain.codec_states));
  MappedModel reference;
  ASSIGN_OR_RETURN(chain.reference, WriteReference(current, patch, next.commit, reference));

  ASSIGN_OR_RETURN(DraftFile patch_file, DraftFile::Create(PathFor(next.commit, kPatchExtension)));
  StoredPatch stored{.base = current.id};
  if (has_low_rank_) stored.squared_norm = patch.sent_share * patch.squared_norm;
  for (const Mapping& run : patch.records) {
    RETURN_IF_ERROR(patch_file.file().WriteAt(stored.bytes, run.bytes));
    stored.bytes += run.bytes.size();
  }
  ASSIGN_OR_RETURN(stored.file, store_.Publish(patch_file));

  Edition edition{EditionId(next.commit), SharedModel(next.master, reference)};
  edition.codec_states = chain.codec_states;
  ASSIGN_OR_RETURN(edition.patches.emplace_back(), MapPatch(stored));
  uint64_t bytes = stored.bytes;
  for (const auto& older : std::views::reverse(current.patches)) {
    bytes += older->stored.bytes;
    if (bytes > target_bytes_ || edition.patches.size() == kMaxPatches) break;
    edition.patches.insert(edition.patches.begin(), older);
  }
  for (const auto& kept : edition.patches) chain.patches.push_back(kept->stored);
  if (has_low_rank_) {
    ASSIGN_OR_RETURN(const double undone, UndoneShare(current, next.master));
    chain.reversal =
        NextReversal(store_.head().chain, next.commit.record.failure.empty() ? undone : 0);
    chain.sent_share = patch.sent_share;
    AddFirstModel(current, edition, chain);
  }
  if (is_main) {
    next.commit.chain = std::move(chain);
  } else {
    next.commit.chain->fallback = {std::move(chain)};
  }
  return edition;
}

Result<StoredFile> Patcher::WriteReference(const Edition& current, const EncodedPatch& patch,
                                           const Commit& commit, MappedModel& mapped) const {
  std::map<std::string, TensorType> types;
  for (const PatchedTensor& tensor : encoder_.tensors) types.emplace(tensor.name, tensor.type);
  ASSIGN_OR_RETURN(ModelWriter writer,
                   ModelWriter::Create(PathFor(commit, kReferenceExtension), std::move(types)));
  RETURN_IF_ERROR(encoder_.pool.ParallelFor(encoder_.tensors.size(), [&](size_t i) {
    const PatchedTensor& tensor = encoder_.tensors[i];
    const DType dtype = tensor.type.dtype();
    const ByteView before = current.values.At(tensor.name).bytes;
    const auto apply = [&](const Chunk& chunk, MutableBytes values) -> Status {
      Add(dtype, values, Slice(before, dtype, chunk));
      RETURN_IF_ERROR(CheckFinite(dtype, values));
      return writer.Write(tensor.name, chunk.first, dtype, values);
    };
    return Within(ForEachPatchChunk(tensor, patch.records[i].bytes, apply), "tensor {}",
                  Quoted(tensor.name));
  }));
  RETURN_IF_ERROR(current.values.checksums().Check());
  ASSIGN_OR_RETURN(StoredFile file, store_.Publish(writer.draft()));
  ASSIGN_OR_RETURN(mapped, MapStoredModel(writer.draft().destination()));
  return file;
}

// How much of the last patch the round's step has undone; negative if it has pressed on.
Result<double> Patcher::UndoneShare(const Edition& current, const MappedModel& next_master) const {
  if (current.patches.empty()) return 0;
  const double forgotten = ShareOfLagToForget(store_.head().chain);
  std::vector<double> overlaps(encoder_.tensors.size());
  std::vector<double> squares(overlaps.size());
  RETURN_IF_ERROR(encoder_.pool.ParallelFor(overlaps.size(), [&](size_t i) {
    const PatchedTensor& tensor = encoder_.tensors[i];
    const auto add_up = [&]<typename T>(const Chunk& chunk, std::span<const T> patch) {
      const T* before = &As<T>(store_.master().tensors.at(tensor.name).bytes)[chunk.first];
      const T* after = &As<T>(next_master.tensors.at(tensor.name).bytes)[chunk.first];
      const T* reference = &As<T>(current.values.At(tensor.name).bytes)[chunk.first];
      double overlap = 0;
      double square = 0;
      for (size_t j = 0; j < patch.size(); ++j) {
        overlap += patch[j] * (after[j] - before[j] + forgotten * (before[j] - reference[j]));
        square += double{patch[j]} * patch[j];
      }
      overlaps[i] += overlap;
      squares[i] += square;
      return Status();
    };
    return ForEachPatchChunk(tensor, current.patches.back()->records[tensor.position].bytes,
                             [&](const Chunk& chunk, ByteView patch) {
                               return tensor.type.dtype() == DType::kF32
                                          ? add_up(chunk, As<float>(patch))
                                          : add_up(chunk, As<double>(patch));
                             });
  }));
  const double square = std::accumulate(squares.begin(), squares.end(), 0.0);
  return square > 0 ? -std::accumulate(overlaps.begin(), overlaps.end(), 0.0) / square : 0;
}

// The first model is never pruned. If it is lost even so, apps that have shipped it download as
// others do.
void Patcher::AddFirstModel(const Edition& current, Edition& next, PatchChain& chain) const {
  if (const PatchChain* before = StoredChain(); before != nullptr && current.first_model) {
    chain.first_model = before->first_model;
    next.first_model = current.first_model;
    return;
  }
  const Result<Commit> first = store_.snapshot().FindRound(0);
  const Result<MappedModel> model =
      first.ok() ? store_.snapshot().ReadModel(first->master) : first.status();
  if (!model.ok()) return;
  chain.first_model = first->master;
  next.first_model = *model;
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
  for (const PatchedTensor& target : encoder_.tensors) {
    uint64_t chunks = ChunkCount(target.type);
    const ByteView from = std::exchange(rest, SkipRecords(rest, chunks));
    patch.records[target.position] = {from.first(from.size() - rest.size()), mapping.owner};
  }
  return std::make_shared<const Patch>(std::move(patch));
}

}  // namespace fedpress
