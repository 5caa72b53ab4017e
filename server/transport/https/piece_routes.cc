#include "server/transport/https/piece_routes.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "server/transport/https/byte_range.h"

namespace fedpress {
namespace {

std::vector<Mapping> PartsWithin(const std::shared_ptr<const DownloadPiece>& piece,
                                 ByteRange range) {
  std::vector<Mapping> parts;
  uint64_t offset = 0;
  for (const Mapping& part : piece->parts) {
    const uint64_t begin = std::max(offset, range.begin);
    const uint64_t end = std::min(offset + part.bytes.size(), range.end);
    if (begin < end) parts.push_back({part.bytes.subspan(begin - offset, end - begin), piece});
    offset += part.bytes.size();
  }
  return parts;
}

// The history has what clients move, whether or not a cache spares the server from sending it.
void CountTraffic(const PieceList& pieces, Telemetry& telemetry) {
  for (const std::shared_ptr<DownloadPiece>& piece : pieces) {
    telemetry.traffic().Count({.down = piece->bytes});
    for (const Mapping& part : piece->parts)
      telemetry.instruments().CountRecords(Flow::kDown, part.bytes);
  }
}

}  // namespace

// A download that resumes is cut from its start too, so that it has the pieces that caches do.
void PieceRoutes::List(Call& call, const v1::DownloadRequest& request, v1::PieceList& response,
                       const Unary& unary) {
  const Result<Caller> caller = call.CallerOf(request);
  if (!caller.ok()) return unary.done(caller.status());
  HostedJob& job = *call.job();
  const Api& api = job.api();
  api.clients.OpenDownload(
      *caller, FromProto(request), [&, this, done = unary.done](Result<Download> download) {
        if (!download.ok()) return done(download.status());
        *response.mutable_header() = HeaderOf(*download, request.held_manifest_id());
        const bool resumes = download->from_start.has_value();
        const PieceList pieces =
            job.pieces.Lend(call.who(), download->edition,
                            std::move(download->from_start).value_or(download->plan.frames),
                            std::chrono::steady_clock::now());
        if (!resumes) CountTraffic(pieces, api.telemetry);
        const auto finish = [this, &job, pieces, &response, done] {
          job.pieces.Hash(pieces, job.api().executor.compute());
          Describe(pieces, response);
          done({});
        };
        const bool is_quick =
            std::ranges::all_of(pieces, [](const auto& piece) { return piece->is_hashed.load(); });
        is_quick ? finish() : api.executor.PostEncode(finish);
      });
}

// A piece keeps its URL for half of that URL's life, so that clients share it and none gets one
// that is about to expire.
void PieceRoutes::Describe(const PieceList& pieces, v1::PieceList& response) const {
  const std::time_t now = std::time(nullptr);
  const std::time_t lifetime = admission_.config().https.piece_lifetime.count();
  const std::string purpose = Purpose();
  uint64_t skipped = response.header().skipped_bytes();
  for (const std::shared_ptr<DownloadPiece>& piece : pieces) {
    if (response.pieces().empty() && skipped >= piece->bytes) {
      skipped -= piece->bytes;
      continue;
    }
    std::time_t expires = piece->named_until;
    if (expires <= now + lifetime / 2 &&
        piece->named_until.compare_exchange_strong(expires, now + lifetime))
      expires = now + lifetime;
    v1::PieceList::Piece& listed = *response.add_pieces();
    listed.set_path(std::string(kPath) + vouchers_.Issue(purpose, {piece->sha256, expires}));
    listed.set_bytes(static_cast<uint32_t>(piece->bytes));
    listed.set_sha256(piece->sha256);
  }
  response.set_skip_bytes(static_cast<uint32_t>(skipped));
}

// A revocation ends every URL, since nothing says which the revoked client has. The others ask for
// new ones, and go on.
std::string PieceRoutes::Purpose() const {
  const Authenticator* authenticator = admission_.authenticator();
  return fmt::format("piece {}", authenticator != nullptr ? authenticator->changes() : 0);
}

std::shared_ptr<const DownloadPiece> PieceRoutes::Find(const std::string& sha256) const {
  for (const JobTable::Entry& entry : admission_.host().jobs().List()) {
    if (auto piece = entry.job != nullptr ? entry.job->pieces.Find(sha256) : nullptr) return piece;
  }
  return nullptr;
}

void PieceRoutes::Get(Exchange& exchange) {
  const std::time_t now = std::time(nullptr);
  const auto name = vouchers_.Redeem(Purpose(), exchange.rest_of_path(), now);
  const std::shared_ptr<const DownloadPiece> piece = name ? Find(name->subject) : nullptr;
  if (piece == nullptr)
    return exchange.Reject(404, "not_found", "there is no such piece any more; list them again");
  exchange.SpareConnection();

  const HttpHeaders& asked = exchange.head().headers;
  const std::string tag = '"' + piece->sha256 + '"';
  HttpResponse response{
      .headers = {{"Content-Type", "application/octet-stream"},
                  {"Cache-Control",
                   fmt::format("public, max-age={}, immutable, no-transform", name->expires - now)},
                  {"ETag", tag},
                  {"Accept-Ranges", "bytes"}}};
  const std::string if_range = HeaderOf(asked, "if-range");
  const std::optional<ByteRange> range =
      if_range.empty() || if_range == tag ? ByteRange::Parse(HeaderOf(asked, "range"), piece->bytes)
                                          : std::nullopt;
  if (HeaderOf(asked, "if-none-match").find(tag) != std::string::npos) {
    response.status = 304;
  } else if (!range) {
    response.body = PartsWithin(piece, {0, piece->bytes});
  } else if (range->begin < range->end) {
    response.status = 206;
    response.headers.emplace_back(
        "Content-Range", fmt::format("bytes {}-{}/{}", range->begin, range->end - 1, piece->bytes));
    response.body = PartsWithin(piece, *range);
  } else {
    response = Rejection(416, "out_of_range", fmt::format("the piece has {} bytes", piece->bytes));
    response.headers.emplace_back("Content-Range", fmt::format("bytes */{}", piece->bytes));
  }
  exchange.Send(std::move(response));
}

}  // namespace fedpress
