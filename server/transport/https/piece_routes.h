#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_PIECE_ROUTES_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_PIECE_ROUTES_H_

#include <string>

#include "server/auth/vouchers.h"
#include "server/transfer/pieces.h"
#include "server/transport/https/exchange.h"

namespace fedpress {

// Downloads. A client is given a list of pieces, and then needs only their URLs, so that any cache
// can serve them. A URL cannot be guessed, and expires. Thread-safe.
class PieceRoutes {
 public:
  static constexpr std::string_view kPath = "/pieces/";

  // Both must outlive this.
  PieceRoutes(Admission& admission, const Vouchers& vouchers)
      : admission_(admission), vouchers_(vouchers) {}

  void List(Call& call, const v1::DownloadRequest& request, v1::PieceList& response,
            const Unary& unary);
  void Get(Exchange& exchange);

 private:
  std::shared_ptr<const DownloadPiece> Find(const std::string& sha256) const;
  void Describe(const PieceList& pieces, v1::PieceList& response) const;
  std::string Purpose() const;

  Admission& admission_;
  const Vouchers& vouchers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_PIECE_ROUTES_H_
