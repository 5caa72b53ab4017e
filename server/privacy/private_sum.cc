#include "server/privacy/private_sum.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <string>

#include "core/crypto.h"
#include "core/errors.h"
#include "privacy/ring.h"
#include "server/store/housekeeping.h"
#include "server/store/layout.h"

namespace fedpress {
namespace {

constexpr double kClipLearningRate = 0.2;  // As in Andrew et al.

// A repeat of the fold, after a crash, must give the very result that may have been seen already.
// And the same noise on another set of updates would show their difference.
Result<Secret> NoiseSeedFor(const Store& store, const std::vector<Participant>& participants,
                            uint64_t attempt, size_t divisor) {
  std::string set = fmt::format("{} {}", attempt, divisor);
  for (const Participant& participant : participants)
    set += fmt::format("\n{} {}", participant.update_id, participant.name);
  const std::string hash = Sha256(set);
  Wiped<sizeof(Secret) + 64> stored{};
  const MutableBytes stored_hash = MutableBytes(stored).subspan(sizeof(Secret));
  Secret seed = RandomSecret();

  const Path path = store.SpoolFolder(store.head().version) / kNoiseSeedFile;
  if (Exists(path)) {
    ASSIGN_OR_RETURN(const File file, File::Open(path));
    if (file.ReadAt(0, stored).ok() && AsText(stored_hash) == hash) {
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

// The sum of updates that the server can read. Unless clients have done so, it clips them.
class OpenSum {
 public:
  OpenSum(const JobParts& parts, std::vector<Member> members)
      : parts_(parts), members_(std::move(members)) {}

  // Returns the sum of the clients' votes.
  Result<double> Clip(double clip_norm) {
    const Cohort unclipped = cohort();
    const std::vector<Piece> pieces = Piece::Split(unclipped, parts_.store.job().tensors);
    std::vector<double> votes(members_.size());
    RETURN_IF_ERROR(parts_.workshop.pool.ParallelFor(members_.size(), [&](size_t i) -> Status {
      double squares = 0;
      for (const Piece& piece : pieces) {
        if (!IsFloating(piece.type().dtype())) continue;
        ASSIGN_OR_RETURN(const std::span<const double> change, ChangeOf(members_[i], piece));
        squares += std::inner_product(change.begin(), change.end(), change.begin(), 0.0);
      }
      members_[i].scale = ClipFactor(std::sqrt(squares), clip_norm);
      votes[i] = ClipVote(std::sqrt(squares), clip_norm);
      return {};
    }));
    return std::accumulate(votes.begin(), votes.end(), 0.0);
  }

  Cohort cohort() const { return {members_, parts_.config.registry}; }

  Status operator()(const Piece& piece, std::span<double> sum) const {
    if (piece.slot().role == Role::kTrainable) return piece.Sum(sum);
    std::ranges::fill(sum, 0.0);
    for (const Member& member : piece.cohort().members()) {
      ASSIGN_OR_RETURN(const std::span<const double> change, ChangeOf(member, piece));
      for (size_t i = 0; i < sum.size() && member.scale > 0; ++i)
        sum[i] += member.weight * member.scale * change[i];
    }
    return {};
  }

 private:
  // Valid until this thread's next call.
  Result<std::span<const double>> ChangeOf(const Member& member, const Piece& piece) const {
    thread_local Buffer memory;
    const Chunk chunk = piece.chunk();
    const std::span<double> values = memory.ResetAs<double>(chunk.count);
    RETURN_IF_ERROR(piece.Read(member, DType::kF64, memory.bytes()));
    if (piece.slot().role == Role::kBuffer && !parts_.config.privacy.clients_add_noise) {
      const std::span<const double> master =
          ChunkValues(parts_.store.master().tensors.at(piece.slot().name),
                      static_cast<uint32_t>(chunk.first / kChunkElements));
      std::ranges::transform(values, master, values.begin(), std::minus());
    }
    return values;
  }

  const JobParts& parts_;
  std::vector<Member> members_;
};

// The weighted sum of masked updates.
class MaskedSum {
 public:
  MaskedSum(const SecureServer& secure, std::span<const TensorSlot> tensors)
      : masks_(secure.masks()), grid_(secure.grid()) {
    for (const TensorSlot& slot : tensors) {
      if (slot.IsUploaded()) numbers_.emplace(&slot, numbers_.size());
    }
  }

  Status operator()(const Piece& piece, std::span<double> sum) const {
    RETURN_IF_ERROR(piece.Sum(sum));
    thread_local std::vector<uint32_t> codes;
    codes.resize(sum.size());
    std::ranges::transform(sum, codes.begin(), [](double total) {
      return static_cast<uint32_t>(static_cast<uint64_t>(total));
    });
    masks_.SubtractFrom(piece.position(), codes);
    const double worth = grid_.Worth(numbers_.at(&piece.slot()), numbers_.size());
    for (size_t i = 0; i < sum.size(); ++i)
      sum[i] = worth * SignedValue(codes[i], grid_.accord.ring_bits());
    return {};
  }

 private:
  const Masks& masks_;
  const Grid grid_;
  std::map<const TensorSlot*, size_t> numbers_;
};

// Also says who has dropped out. Returns the survivors' weight.
double Summarize(const SecureServer& secure, bool tells_clipping, RoundRecord& record) {
  const Grid grid = secure.grid();
  record.secure = {
      secure.cohort(), grid.accord.ring_bits(),
      std::ranges::max(grid.ranges) / static_cast<double>(LevelsOf(grid.accord.bits()))};
  if (tells_clipping)
    record.secure->clipped_share =
        secure.tallies().clipped_share / static_cast<double>(record.participants.size());
  for (Participant& participant : record.participants) participant.masked.reset();
  double weight = 0;
  for (uint32_t position = 0; position < secure.cohort(); ++position) {
    const schema::SeatT& seat = secure.seat(position);
    weight += seat.is_alive ? static_cast<double>(seat.weight) : 0;
    if (!seat.is_alive) record.absences.push_back({seat.name, "dropped out"});
  }
  std::ranges::sort(record.absences, {}, &Absence::name);
  return weight;
}

}  // namespace

Status FoldPrivately(const JobParts& parts, std::vector<Member> members, const SecureServer* secure,
                     Reservation& reservation, RoundRecord& record,
                     std::optional<PrivacySpent>& account) {
  const PrivacyConfig& privacy = parts.config.privacy;
  const Store& store = parts.store;
  const size_t expected = parts.config.round_rules.clients_per_round;
  const NoisePlan noise = account ? privacy.Noise(*account, expected) : NoisePlan();
  const bool is_central = account && !privacy.clients_add_noise;

  OpenSum open(parts, std::move(members));
  std::function<Status(const Piece&, std::span<double>)> add_up = std::cref(open);
  auto divisor = static_cast<double>(expected);
  double votes = 0;
  if (secure != nullptr) {
    add_up = MaskedSum(*secure, store.job().tensors);
    votes = secure->tallies().clip_vote;
    const double weight = Summarize(*secure, !privacy.WithholdsReports(), record);
    if (!account) divisor = weight;
  } else if (is_central) {
    ASSIGN_OR_RETURN(votes, open.Clip(noise.clip_norm));
  } else {
    for (const Participant& participant : record.participants)
      votes += participant.clip_vote.value_or(0);
  }

  ASSIGN_OR_RETURN(const Secret seed,
                   is_central ? NoiseSeedFor(store, record.participants,
                                             secure != nullptr ? secure->id() : 0, expected)
                              : Secret());
  if (privacy.clip_quantile) {
    if (is_central) AddNoise(seed, kVoteStream, noise.vote_stddev, std::span(&votes, 1));
    const double unclipped_share = std::clamp(votes / divisor + 0.5, -1.0, 2.0);
    account->clip_norm = std::clamp(
        noise.clip_norm * std::exp(kClipLearningRate * (*privacy.clip_quantile - unclipped_share)),
        1e-30, 1e30);
  }

  const CodecSpec masked = MaskedCodec(secure != nullptr ? secure->grid().accord.ring_bits() : 0);
  const Cohort cohort(open.cohort().members(), parts.config.registry, &masked);
  FoldInput input{*parts.config.aggregation.strategy, cohort, store.job().tensors, store.master(),
                  store.state()};
  input.change = [&](const Piece& piece, std::span<double> change) -> Status {
    RETURN_IF_ERROR(add_up(piece, change));
    if (is_central) AddNoise(seed, piece.position(), noise.stddev, change);
    for (double& value : change) value /= divisor;
    return {};
  };
  return Fold(input, reservation.master, reservation.state ? &*reservation.state : nullptr,
              parts.workshop.pool);
}

}  // namespace fedpress
