#ifndef FEDPRESS_CLIENT_TRANSPORT_HTTP_PIECE_FETCHER_H_
#define FEDPRESS_CLIENT_TRANSPORT_HTTP_PIECE_FETCHER_H_

#include <string>

#include "client/transport/http/http_server_link.h"
#include "core/bytes.h"

namespace fedpress::internal {

// Fetches a download's pieces, which may come from any cache, and so believes only their hashes.
class PieceFetcher {
 public:
  // The piece's bytes, until the next call. One that was cut off goes on by range.
  Result<ByteView> Fetch(HttpServerLink& server, const v1::PieceList::Piece& piece);

 private:
  // False if what has come is not the piece.
  Result<bool> TryToFetch(HttpServerLink& server, const v1::PieceList::Piece& piece);

  std::string bytes_;
  std::string unfinished_;  // The hash of the piece that `bytes_` are the start of, if any.
  std::string
      suspect_;  // That of one for which a cache may hold wrong bytes, too few, or an error.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_HTTP_PIECE_FETCHER_H_
