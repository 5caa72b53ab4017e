// Downloads as pieces: frames that are known by their SHA-256, and fetched one by one by whoever
// has their names. Clients with the same download get the same pieces, so a cache needs one copy.

#ifndef FEDPRESS_SERVER_TRANSFER_PIECES_H_
#define FEDPRESS_SERVER_TRANSFER_PIECES_H_

#include <array>
#include <atomic>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/mutex.h"
#include "core/thread_pool.h"
#include "server/system/clock.h"
#include "server/transfer/frame_stream.h"

namespace fedpress {

struct DownloadPiece {
  DownloadPiece(std::vector<Mapping> frame, uint64_t size) : parts(std::move(frame)), bytes(size) {}

  const std::vector<Mapping> parts;
  const uint64_t bytes;

  std::once_flag hashing;
  std::atomic<bool> is_hashed = false;
  std::string sha256;  // Once it is hashed.

  std::atomic<std::time_t> named_until = 0;  // For the transport: when its present URL expires.
  std::atomic<int> readers = 0;
  std::atomic<Time> read_at = Time();
};

using PieceList = std::vector<std::shared_ptr<DownloadPiece>>;

// A piece lives while its edition is the one that clients get in its series, or while it is lent to
// a client. Those of tasks' large frozen tensors live as long as this does. Thread-safe.
class Pieces {
 public:
  // A loan ends once nothing of it has been read for `patience`.
  explicit Pieces(Time::duration patience) : patience_(patience) {}

  // The pieces of these frames, which stay until the client's next loan or its return. So a
  // download stays on the version where it began. This hashes nothing.
  PieceList Lend(const std::string& client, uint64_t edition, FrameStream frames, Time now);
  void Return(const std::string& client);

  // Hashes those that are not hashed yet, which can then be found.
  void Hash(const PieceList& pieces, ThreadPool& pool);

  // Null if there is none. It counts as being read until the last copy of the pointer goes.
  std::shared_ptr<const DownloadPiece> Find(const std::string& sha256);

  // To be called often.
  void Sweep(Time now);

 private:
  struct Loan {
    PieceList pieces;
    Time used_at;
  };

  // The edition that was last asked for.
  struct Newest {
    uint64_t edition = 0;
    std::unordered_set<std::shared_ptr<DownloadPiece>> pieces;
    size_t parts = 0;
    Time lent_at;
  };

  std::shared_ptr<DownloadPiece> PieceOf(std::vector<Mapping> parts) FEDPRESS_REQUIRES(mutex_);

  const Time::duration patience_;

  Mutex mutex_;
  // By a hash of their parts' addresses, which no other bytes can have while the piece lives.
  std::unordered_map<uint64_t, std::weak_ptr<DownloadPiece>> by_place_ FEDPRESS_GUARDED_BY(mutex_);
  // Two editions may have the same bytes in different places.
  std::multimap<std::string, std::weak_ptr<DownloadPiece>> by_hash_ FEDPRESS_GUARDED_BY(mutex_);

  std::unordered_set<std::shared_ptr<DownloadPiece>> frozen_ FEDPRESS_GUARDED_BY(mutex_);
  std::array<Newest, 2> newest_ FEDPRESS_GUARDED_BY(mutex_);                 // By series.
  std::unordered_map<std::string, Loan> loans_ FEDPRESS_GUARDED_BY(mutex_);  // By client.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_PIECES_H_
