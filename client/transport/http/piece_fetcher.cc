#include "client/transport/http/piece_fetcher.h"

#include <utility>

#include "compression/frame.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {

Result<ByteView> PieceFetcher::Fetch(HttpServerLink& server, const v1::PieceList::Piece& piece) {
  if (piece.bytes() > kMaxFrameBytes)
    return DataLoss("a piece may have {} bytes, got {}", kMaxFrameBytes, piece.bytes());
  for (bool is_last_try = false; !is_last_try;) {
    is_last_try = suspect_ == piece.sha256();
    ASSIGN_OR_RETURN(const bool is_right, TryToFetch(server, piece));
    if (is_right) return AsBytes(bytes_);
    suspect_ = piece.sha256();
  }
  return Unavailable("a piece of the download fails its hash, even past any cache");
}

Result<bool> PieceFetcher::TryToFetch(HttpServerLink& server, const v1::PieceList::Piece& piece) {
  HttpRequest request{.method = "GET", .url = piece.path(), .timeout = HttpServerLink::kTimeout};
  // Many caches ignore `no-cache`, but none has a URL that was never asked for.
  if (suspect_ == piece.sha256()) request.url += fmt::format("?fresh={:x}", RandomId());
  std::string start;
  if (std::exchange(unfinished_, "") == piece.sha256()) {
    start = std::exchange(bytes_, "");
    request.headers.emplace_back("range", fmt::format("bytes={}-", start.size()));
  }
  bytes_.reserve(piece.bytes());
  HttpReply reply = server.Send(std::move(request), kMaxFrameBytes, std::move(bytes_));

  const size_t had = start.size();
  const bool has_content = reply.status == 200 || reply.status == 206;
  if (!has_content) {
    bytes_ = std::move(start);
  } else {
    bytes_ = std::move(reply.body);
    if (reply.status == 206) bytes_.insert(0, start);
    if (bytes_.size() == piece.bytes() && Sha256(bytes_) == piece.sha256()) return true;
    if (reply.failure.ok() || bytes_.size() >= piece.bytes()) return false;
  }
  if (reply.status == 416) return false;
  // A failing server or CDN must not have all clients pass its cache. A 404 is the usual end of a
  // URL, and counts against the cache only until the server has confirmed it.
  const bool was_suspect = suspect_ == piece.sha256();
  if (reply.status == 404 && !was_suspect) return false;
  if (reply.status != 0 && reply.status < 500 && reply.status != 429 && bytes_.size() <= had)
    suspect_ = reply.status == 404 ? "" : piece.sha256();
  if (!bytes_.empty()) unfinished_ = piece.sha256();
  if (reply.status == 404)
    return Unavailable("the download's URLs have ended, and are listed again");
  return server.Failure(reply);
}

}  // namespace fedpress::internal
