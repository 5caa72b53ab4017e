#include "server/modes/privacy/private_sum.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>
#include <string>

#include "core/errors.h"
#include "privacy/ring.h"
#include "server/modes/privacy/masked_sum.h"

namespace fedpress {
namespace {

constexpr double kClipLearningRate = 0.2;  // As in Andrew et al.

std::string OccasionOf(const std::vector<Participant>& participants, uint64_t attempt,
                       size_t divisor) {
  std::string occasion = fmt::format("{} {}", attempt, divisor);
  for (const Participant& participant : participants)
    occasion += fmt::format("\n{} {}", participant.update_id, participant.name);
  return occasion;
}

// The sum of updates that the server can read. Unless clients have done so, it clips them.
class OpenSum {
 public:
  OpenSum(const JobConfig& config, const Store& store, ThreadPool& pool,
          std::vector<Member> members)
      : config_(config), store_(store), pool_(pool), members_(std::move(members)) {}

  // Returns the sum of the clients' votes.
  Result<double> Clip(double clip_norm) {
    const Cohort unclipped = cohort();
    const std::vector<Piece> pieces = Piece::Split(unclipped, store_.job().tensors);
    std::vector<double> votes(members_.size());
    RETURN_IF_ERROR(pool_.ParallelFor(members_.size(), [&](size_t i) -> Status {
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

  Cohort cohort() const { return {members_, config_.registry}; }

  Status Read(const Piece& piece, std::span<double> sum) const {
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
    if (piece.slot().role == Role::kBuffer && config_.privacy.ServerAddsNoise()) {
      const std::span<const double> master =
          ChunkValues(store_.master().tensors.at(piece.slot().name),
                      static_cast<uint32_t>(chunk.first / kChunkElements));
      std::ranges::transform(values, master, values.begin(), std::minus());
    }
    return values;
  }

  const JobConfig& config_;
  const Store& store_;
  ThreadPool& pool_;
  std::vector<Member> members_;
};

// Also says who has dropped out. Returns the survivors' weight.
double Summarize(const SecureServer& secure, bool tells_clipping, RoundRecord& record) {
  const Grid grid = secure.grid();
  // Where all weigh the same, the unit is above 1 only to make room for noise.
  const double unit = grid.accord.weight_cap() == 1 ? grid.accord.weight_unit() : 1;
  record.secure = {
      secure.cohort(), grid.accord.ring_bits(),
      unit * std::ranges::max(grid.ranges) / static_cast<double>(LevelsOf(grid.accord.bits()))};
  record.summed = secure.report_sums();
  if (tells_clipping)
    record.secure->clipped_share = Tallies::FromCodes(secure.tally_codes()).clipped_share /
                                   static_cast<double>(record.participants.size());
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

Status FoldPrivately(const JobConfig& config, const Store& store, ThreadPool& pool,
                     spdlog::logger& log, std::vector<Member> members, const SecureServer* secure,
                     Reservation& reservation, RoundRecord& record,
                     std::optional<PrivacySpent>& account) {
  const PrivacyConfig& privacy = config.privacy;
  const size_t expected = config.round_rules.clients_per_round;
  const NoisePlan noise = account ? privacy.Noise(*account, expected) : NoisePlan();
  const ModelWriter* next_noise = reservation.noise_state ? &*reservation.noise_state : nullptr;
  std::optional<CentralNoise> central;
  if (privacy.ServerAddsNoise()) {
    const uint64_t attempt = secure != nullptr ? secure->id() : 0;
    ASSIGN_OR_RETURN(central, CentralNoise::Draw(store, noise,
                                                 OccasionOf(record.participants, attempt, expected),
                                                 next_noise, log));
  }

  OpenSum open(config, store, pool, std::move(members));
  std::optional<MaskedSum> masked_sum;
  auto divisor = static_cast<double>(expected);
  double votes = 0;
  if (secure != nullptr) {
    masked_sum.emplace(*secure, store.job().tensors, central ? &*central : nullptr);
    votes = masked_sum->Votes();
    const double weight = Summarize(*secure, !privacy.WithholdsReports(), record);
    if (!account) divisor = weight;
  } else if (central) {
    ASSIGN_OR_RETURN(votes, open.Clip(noise.clip_norm));
    votes += central->OfVote();
  } else {
    for (const Participant& participant : record.participants)
      votes += participant.clip_vote.value_or(0);
  }

  if (privacy.clip_quantile) {
    const double unclipped_share = std::clamp(votes / divisor + 0.5, -1.0, 2.0);
    account->clip_norm = std::clamp(
        noise.clip_norm * std::exp(kClipLearningRate * (*privacy.clip_quantile - unclipped_share)),
        1e-30, 1e30);
  }

  const CodecSpec masked = MaskedCodec(secure != nullptr ? secure->grid().accord.ring_bits() : 0);
  const Cohort cohort(open.cohort().members(), config.registry, &masked);
  FoldInput input{*config.aggregation.strategy,
                  cohort,
                  store.job().tensors,
                  store.master(),
                  store.state(),
                  Lag::Of(store)};
  ASSIGN_OR_RETURN(const Model sums, masked_sum ? masked_sum->Sums(store.job().tensors) : Model());
  for (const auto& [name, sum] : sums.tensors)
    input.given.tensors.emplace(name, TensorView{sum.type(), sum.bytes()});
  input.change = [&](const Piece& piece, std::span<double> change) -> Status {
    RETURN_IF_ERROR(masked_sum ? masked_sum->Read(piece, change) : open.Read(piece, change));
    if (central && !masked_sum) RETURN_IF_ERROR(central->AddTo(piece, change));
    for (double& value : change) value /= divisor;
    return {};
  };
  const auto fold = [&](std::span<const Piece> run) {
    return FoldPieces(input, run, reservation.master,
                      reservation.state ? &*reservation.state : nullptr, pool);
  };
  const std::vector<Piece> pieces = Piece::Split(cohort, store.job().tensors);
  return masked_sum ? masked_sum->ForEachRun(pieces, pool, fold) : fold(pieces);
}

}  // namespace fedpress
