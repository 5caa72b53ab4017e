#include "server/api/publish_api.h"

#include <algorithm>
#include <utility>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/report.h"

namespace fedpress {
namespace {

// No client can have this name, so such a token opens no task's download.
std::string FetcherName(const Caller& caller) { return caller.name + "\npublished"; }

}  // namespace

Status PublishApi::CheckMayFetch(const Caller& caller) const {
  RETURN_IF_ERROR(driver_.CheckServing());
  RETURN_IF_ERROR(config_.eligibility.CheckMember(caller.name, caller.verified));
  RETURN_IF_ERROR(CheckAttributes(caller.attributes));
  return config_.eligibility.CheckStated(caller.attributes, caller.verified);
}

void PublishApi::Find(const Caller& caller, Reply<PublishedOffer> reply) {
  executor_.Post([this, caller, reply = std::move(reply)] {
    if (const Status allowed = CheckMayFetch(caller); !allowed.ok()) return reply(allowed);
    cache_.GetCatalogue([=, this](const Result<SharedCatalogue>& catalogue) {
      if (!catalogue.ok()) return reply(catalogue.status());
      reply(PublishedOffer{*catalogue, tokens_.Issue(FetcherName(caller), 1)});
    });
  });
}

Status PublishApi::CheckRequest(const Caller& caller, const PublishedRequest& request) const {
  const Result<uint64_t> redeemed = tokens_.Redeem(FetcherName(caller), caller.token);
  if (!redeemed.ok())
    return PermissionDenied("this token was not issued to {} for the published model", caller.name);
  if (*redeemed == 0) return FailedPrecondition("the server now runs another job");
  RETURN_IF_ERROR(config_.eligibility.CheckMember(caller.name, caller.verified));
  if (std::ranges::adjacent_find(request.tensors, std::greater_equal(), &WantedTensor::position) !=
      request.tensors.end())
    return InvalidArgument("expected each tensor once, in the manifest's order");
  return {};
}

void PublishApi::OpenDownload(const Caller& caller, PublishedRequest request,
                              Reply<Download> reply) {
  executor_.Post([this, caller, request = std::move(request), reply = std::move(reply)] {
    if (const Status valid = CheckRequest(caller, request); !valid.ok()) return reply(valid);
    cache_.GetRecords(request.tensors, [=, this](const Result<std::vector<Mapping>>& records) {
      if (records.ok()) return reply(Pack(request, *records));
      if (records.status().code() != StatusCode::kNotFound) return reply(records.status());
      reply(Download{.cancelled = true,
                     .plan = {FrameStream(FrameStream::Series::kPublished)},
                     .telemetry = &telemetry_});
    });
  });
}

// A large tensor is cut into the same pieces whatever comes with it, so that caches can share them
// between clients that lack different tensors.
Download PublishApi::Pack(const PublishedRequest& request,
                          const std::vector<Mapping>& records) const {
  constexpr size_t kLargeTensorBytes = 1 << 18;
  Download download{.edition = request.version,
                    .plan = {FrameStream(FrameStream::Series::kPublished)},
                    .telemetry = &telemetry_};
  FrameStream& frames = download.plan.frames;
  uint64_t uncompressed = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    frames.Add(records[i], /*stands_alone=*/records[i].bytes.size() >= kLargeTensorBytes);
    uncompressed += job_.tensors[request.tensors[i].position].type.bytes();
  }
  download.total_bytes = frames.bytes_left();
  if (request.held_chunks == 0) {
    telemetry_.traffic().Count({.uncompressed_down = uncompressed});
    return download;
  }
  download.from_start = frames;
  download.skipped_chunks = frames.Skip(request.held_chunks);
  return download;
}

void PublishApi::SendCatalogue(ByteView body, const Reply<std::string>& reply) {
  const auto request = Parsed<schema::CatalogueRequestT>(body);
  if (!request.ok()) return reply(request.status());
  cache_.GetCatalogue(
      [reply, held = request->held_issued_ms](const Result<SharedCatalogue>& catalogue) {
        if (!catalogue.ok()) return reply(catalogue.status());
        reply(held != 0 && held == (*catalogue)->issued_ms ? "" : Serialized(**catalogue));
      });
}

void PublishApi::SendTensor(ByteView body, const Reply<std::string>& reply) {
  const auto request = Parsed<schema::TensorRequestT>(body);
  if (!request.ok()) return reply(request.status());
  const auto send = [reply, offset = request->offset](const Result<std::vector<Mapping>>& records) {
    if (!records.ok()) return reply(Unavailable("{}", records.status().message()));
    const std::string_view all = AsText(records->front().bytes);
    reply(std::string(all.substr(std::min<uint64_t>(offset, all.size()), kTensorPartBytes)));
  };
  cache_.GetRecords({{request->position, request->id, request->base}}, send);
}

}  // namespace fedpress
