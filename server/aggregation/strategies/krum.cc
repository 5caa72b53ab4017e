// Krum and Multi-Krum (Blanchard, El Mhamdi, Guerraoui and Stainer 2017). Of n updates, f of which
// may be an attacker's, each scores the sum of its squared distances to the n - f - 2 nearest
// others. Those with the lowest scores are averaged.

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "core/errors.h"
#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

// A thread holds one chunk of twice so many updates, whatever the cohort.
constexpr size_t kTile = 8;

using Distances = std::vector<std::vector<double>>;

Status ReadTile(const Piece& piece, size_t first, std::vector<std::vector<double>>& rows) {
  const std::vector<Member>& members = piece.cohort().members();
  rows.resize(std::min(kTile, members.size() - first));
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].resize(piece.chunk().count);
    RETURN_IF_ERROR(
        piece.Read(members[first + i], DType::kF64, std::as_writable_bytes(std::span(rows[i]))));
    for (double& value : rows[i]) value *= members[first + i].scale;
  }
  return {};
}

// Between the tiles that begin at these members, where `left` is not after `right`.
Status MeasureTiles(std::span<const Piece> pieces, size_t left, size_t right,
                    Distances& distances) {
  std::vector<std::vector<double>> lefts;
  std::vector<std::vector<double>> rights;
  for (const Piece& piece : pieces) {
    if (piece.slot().role != Role::kTrainable) continue;
    RETURN_IF_ERROR(ReadTile(piece, left, lefts));
    RETURN_IF_ERROR(ReadTile(piece, right, rights));
    for (size_t i = 0; i < lefts.size(); ++i) {
      for (size_t j = left == right ? i + 1 : 0; j < rights.size(); ++j) {
        distances[right + j][left + i] = distances[left + i][right + j] +=
            std::inner_product(lefts[i].begin(), lefts[i].end(), rights[j].begin(), 0.0,
                               std::plus(), [](double a, double b) { return (a - b) * (a - b); });
      }
    }
  }
  return {};
}

Result<Distances> SquaredDistances(size_t members, std::span<const Piece> pieces,
                                   ThreadPool& pool) {
  Distances distances(members, std::vector<double>(members));
  const size_t tiles = (members + kTile - 1) / kTile;
  RETURN_IF_ERROR(pool.ParallelFor(tiles * tiles, [&](size_t pair) {
    const size_t left = pair / tiles * kTile;
    const size_t right = pair % tiles * kTile;
    return left <= right ? MeasureTiles(pieces, left, right, distances) : Status();
  }));
  return distances;
}

class Krum final : public Strategy {
 public:
  // Without `kept`, it keeps all but as many as there may be attackers.
  Krum(TomlReader& table, std::optional<size_t> kept)
      : Strategy({.needs_every_update = true, .is_robust = true}),
        attackers_(table.Integer("attackers", 0, INT32_MAX).value_or(1)),
        kept_(kept) {}

  Status CheckCohort(size_t updates) const override {
    const size_t fewest = std::max(2 * attackers_ + 3, attackers_ + kept_.value_or(0));
    if (updates >= fewest) return {};
    const std::string keep = kept_ > 1u ? fmt::format(" with keep = {}", kept_.value_or(0)) : "";
    return FailedPrecondition("it needs {} to withstand attackers = {}{}", fewest, attackers_,
                              keep);
  }

  // A tie goes to the earlier name.
  Status Reweigh(std::span<Member> members, std::span<const Piece> pieces,
                 ThreadPool& pool) const override {
    RETURN_IF_ERROR(
        Within(CheckCohort(members.size()), "only {} updates have examples", members.size()));
    ASSIGN_OR_RETURN(Distances distances, SquaredDistances(members.size(), pieces, pool));
    std::vector<std::pair<double, size_t>> scores;
    for (std::vector<double>& row : distances) {
      std::ranges::sort(row);
      const auto nearest = std::span(row).subspan(1, members.size() - attackers_ - 2);
      scores.emplace_back(std::accumulate(nearest.begin(), nearest.end(), 0.0), scores.size());
    }
    std::ranges::sort(scores);
    for (const auto& [score, member] :
         std::span(scores).subspan(kept_.value_or(members.size() - attackers_)))
      members[member].weight = 0;
    return {};
  }

  // Buffers have no part in the scores, so an attacker's must not get through with good weights.
  Status Combine(const Piece& piece, std::span<double> combined) const override {
    return piece.slot().role == Role::kBuffer ? piece.ReduceColumns(MedianOf, combined)
                                              : piece.Mean(combined);
  }

 private:
  size_t attackers_;
  std::optional<size_t> kept_;
};

}  // namespace

std::unique_ptr<Strategy> MakeKrum(TomlReader& table, const Path& /*folder*/) {
  return std::make_unique<Krum>(table, 1);
}

std::unique_ptr<Strategy> MakeMultiKrum(TomlReader& table, const Path& /*folder*/) {
  return std::make_unique<Krum>(table, table.Integer("keep", 1, INT32_MAX));
}

}  // namespace fedpress
