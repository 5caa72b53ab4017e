#include "server/modes/privacy/central_noise.h"

#include <algorithm>

#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "server/storage/housekeeping.h"
#include "server/storage/layout.h"

namespace fedpress {
namespace {

std::string BufferName(size_t buffer, const TensorSlot& slot) {
  return fmt::format("{}/{}", buffer, slot.name);
}

// A repeat of the fold, after a crash, must give the very result that may have been seen already.
// And the same noise on any other occasion would show the difference of the two.
Result<Secret> SeedFor(const Store& store, const std::string& occasion) {
  const std::string hash = Sha256(occasion);
  Wiped<sizeof(Secret) + 64> stored{};
  const MutableBytes stored_hash = MutableBytes(stored).subspan(sizeof(Secret));
  Secret seed = RandomSecret();

  const Path path = store.SpoolFolder(store.head().version) / kNoiseSeedFile;
  if (Exists(path)) {
    ASSIGN_OR_RETURN(const File file, File::Open(path));
    const Status read = file.ReadAt(0, stored);
    if (read.code() == StatusCode::kIoError) return read;
    if (read.ok() && AsText(stored_hash) == hash) {
      std::copy_n(stored.begin(), seed.size(), seed.begin());
      return seed;
    }
  }
  EraseSecret(path);
  std::ranges::copy(seed, stored.begin());
  std::ranges::copy(AsBytes(hash), stored_hash.begin());
  RETURN_IF_ERROR(WriteFile(path, AsText(stored), Access::kOwnerOnly));
  return seed;
}

}  // namespace

std::map<std::string, TensorType> CentralNoise::StateTypes(const Store& store) {
  std::map<std::string, TensorType> types;
  const std::optional<PrivacySpent>& account = store.head().privacy;
  for (size_t buffer = 0; account && buffer < account->correlation.buffers.size(); ++buffer) {
    for (const TensorSlot& slot : store.job().tensors) {
      if (slot.IsUploaded() && IsFloating(slot.type.dtype()))
        types.emplace(BufferName(buffer, slot), WithDType(slot.type, DType::kF64));
    }
  }
  return types;
}

Result<CentralNoise> CentralNoise::Draw(const Store& store, const NoisePlan& plan,
                                        std::string occasion, const ModelWriter* next_state,
                                        spdlog::logger& log) {
  CentralNoise noise(plan, store.head().privacy.value().correlation, next_state);
  if (const std::optional<StoredFile>& file = store.head().noise_state) {
    Result<MappedModel> state = store.snapshot().ReadModel(*file);
    if (state.ok()) {
      noise.state_ = *std::move(state);
      occasion += "\n" + file->sha256;
    } else if (IsLoss(state.status())) {
      log.warn(
          "dp-ftrl's noise starts afresh, as it does after a restore, which costs some accuracy "
          "and no privacy: {}",
          state.status().message());
    } else {
      return state.status();
    }
  }
  ASSIGN_OR_RETURN(noise.seed_, SeedFor(store, occasion));
  return noise;
}

Status CentralNoise::AddTo(const Piece& piece, std::span<double> sum) const {
  const std::vector<BufferedToeplitz::Buffer>& buffers = correlation_.buffers;
  if (buffers.empty()) {
    AddNoise(seed_, piece.position(), plan_.stddev, sum);
    return {};
  }
  thread_local Buffer memory;
  const size_t count = sum.size();
  const std::span<double> scratch = memory.ResetAs<double>((1 + buffers.size()) * count);
  std::ranges::fill(scratch, 0.0);
  const std::span<double> noise = scratch.last(count);
  AddNoise(seed_, piece.position(), 1, noise);
  for (size_t buffer = 0; buffer < buffers.size() && !state_.tensors.empty(); ++buffer) {
    const std::span<double> held = scratch.subspan(buffer * count, count);
    const TensorView& stored = state_.tensors.at(BufferName(buffer, piece.slot()));
    Copy(Slice(stored.bytes, DType::kF64, piece.chunk()), std::as_writable_bytes(held));
    for (size_t i = 0; i < count; ++i) noise[i] -= buffers[buffer].scale * held[i];
  }
  for (size_t buffer = 0; buffer < buffers.size(); ++buffer) {
    const std::span<double> held = scratch.subspan(buffer * count, count);
    for (size_t i = 0; i < count; ++i) held[i] = buffers[buffer].decay * held[i] + noise[i];
    RETURN_IF_ERROR(next_state_->Write(BufferName(buffer, piece.slot()), piece.chunk().first,
                                       DType::kF64, std::as_bytes(held)));
  }
  for (size_t i = 0; i < count; ++i) sum[i] += plan_.stddev * noise[i];
  Wipe(memory.bytes());
  return {};
}

double CentralNoise::OfVote() const {
  double noise = 0;
  AddNoise(seed_, kVoteStream, plan_.vote_stddev, std::span(&noise, 1));
  return noise;
}

}  // namespace fedpress
