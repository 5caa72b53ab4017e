#include "server/transfer/pieces.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "core/crypto.h"
#include "core/hash.h"

namespace fedpress {
namespace {

// Clients choose their frozen tensors, and so could have ever more pieces cut.
constexpr size_t kMostPartsKept = 1 << 20;

// If no client asks for this long, the job may have moved on without any that fetch pieces.
constexpr std::chrono::minutes kNewestPatience(10);

}  // namespace

PieceList Pieces::Lend(const std::string& client, uint64_t edition, FrameStream frames, Time now) {
  const MutexLock lock(mutex_);
  Newest& newest = newest_.at(static_cast<size_t>(frames.series()));
  if (newest.edition != edition || newest.parts > kMostPartsKept) newest = {edition};
  newest.lent_at = now;
  PieceList list;
  while (frames.bytes_left() > 0) {
    const bool is_frozen =
        frames.series() == FrameStream::Series::kTasks && frames.next_stands_alone();
    const std::shared_ptr<DownloadPiece>& piece = list.emplace_back(PieceOf(frames.NextFrame()));
    if (is_frozen) {
      frozen_.insert(piece);
    } else if (newest.pieces.insert(piece).second) {
      newest.parts += piece->parts.size();
    }
  }
  loans_[client] = {list, now};
  return list;
}

std::shared_ptr<DownloadPiece> Pieces::PieceOf(std::vector<Mapping> parts) {
  uint64_t place = 0;
  uint64_t bytes = 0;
  for (const Mapping& part : parts) {
    place = Hash64(BytesOf(part.bytes), place);
    bytes += part.bytes.size();
  }
  std::weak_ptr<DownloadPiece>& known = by_place_[place];
  if (std::shared_ptr<DownloadPiece> piece = known.lock()) return piece;
  auto piece = std::make_shared<DownloadPiece>(std::move(parts), bytes);
  known = piece;
  return piece;
}

void Pieces::Return(const std::string& client) {
  const MutexLock lock(mutex_);
  loans_.erase(client);
}

void Pieces::Hash(const PieceList& pieces, ThreadPool& pool) {
  PieceList fresh;
  std::ranges::copy_if(pieces, std::back_inserter(fresh),
                       [](const auto& piece) { return !piece->is_hashed; });
  if (fresh.empty()) return;
  std::ignore = pool.ParallelFor(fresh.size(), [&](size_t i) {
    DownloadPiece& piece = *fresh[i];
    std::call_once(piece.hashing, [&] {
      piece.sha256 = Sha256(piece.parts);
      const MutexLock lock(mutex_);
      by_hash_.emplace(piece.sha256, fresh[i]);
      piece.is_hashed = true;
    });
    return Status();
  });
}

std::shared_ptr<const DownloadPiece> Pieces::Find(const std::string& sha256) {
  const MutexLock lock(mutex_);
  for (auto [next, end] = by_hash_.equal_range(sha256); next != end; ++next) {
    const std::shared_ptr<DownloadPiece> piece = next->second.lock();
    if (piece == nullptr) continue;
    ++piece->readers;
    return {piece.get(), [piece](const DownloadPiece* /*same*/) {
              piece->read_at = std::chrono::steady_clock::now();
              --piece->readers;
            }};
  }
  return nullptr;
}

// A request for a piece does not say whose it is. So a loan is in use while anyone reads a piece
// of its edition.
void Pieces::Sweep(Time now) {
  const MutexLock lock(mutex_);
  for (Newest& newest : newest_) {
    if (now - newest.lent_at > kNewestPatience) newest = {};
  }
  for (auto& [client, loan] : loans_) {
    if (now - loan.used_at <= patience_) continue;
    for (const std::shared_ptr<DownloadPiece>& piece : loan.pieces) {
      if (!frozen_.contains(piece))
        loan.used_at = std::max(loan.used_at, piece->readers > 0 ? now : piece->read_at.load());
    }
  }
  std::erase_if(loans_, [&](const auto& entry) { return now - entry.second.used_at > patience_; });
  const auto has_gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(by_place_, has_gone);
  std::erase_if(by_hash_, has_gone);
}

}  // namespace fedpress
