#include "tests/support/plain_calls.h"

#include <future>
#include <memory>
#include <thread>

#include "compression/frame.h"
#include "compression/negotiation.h"
#include "core/errors.h"
#include "tests/support/support.h"

namespace fedpress {

Model ZeroModel() {
  Model model;
  model.tensors.emplace("w", MakeTensor({kPlainModelSize}, std::vector<float>(kPlainModelSize)));
  return model;
}

std::string PlainRecord(uint32_t tensor, uint32_t index, const std::vector<float>& values) {
  return std::string(AsText(SerializeRecord({tensor, index, 0, std::as_bytes(std::span(values))})));
}

std::string FirstChunk(float value) {
  return PlainRecord(0, 0, std::vector(kChunkElements, value));
}
std::string LastChunk(float value) { return PlainRecord(0, 1, std::vector(10, value)); }
std::vector<std::string> PlainUpdate(float value) { return {FirstChunk(value), LastChunk(value)}; }

Result<CheckInAnswer> CheckIn(Job& server, const Caller& caller, Milliseconds patience) {
  const auto answer = std::make_shared<std::promise<Result<CheckInAnswer>>>();
  server.api().clients.CheckIn(caller, patience, {},
                               [answer](auto reply) { answer->set_value(std::move(reply)); });
  return answer->get_future().get();
}

Caller TaskFor(Job& server, const std::string& name, Offer* offer) {
  const Capabilities able{.features = {kSecureAggregationFeature}};
  while (true) {
    const CheckInAnswer answer =
        *CheckIn(server, {.name = name, .capabilities = able.Serialize()}, std::chrono::minutes(1));
    if (std::holds_alternative<NoTaskYet>(answer)) continue;
    if (offer != nullptr) *offer = std::get<Offer>(answer);
    return {name, std::get<Offer>(answer).token};
  }
}

Result<Download> Fetch(Job& server, const Caller& caller, DownloadRequest request) {
  const auto download = std::make_shared<std::promise<Result<Download>>>();
  server.api().clients.OpenDownload(caller, std::move(request), [download](auto reply) {
    download->set_value(std::move(reply));
  });
  return download->get_future().get();
}

Result<Verdict> Send(Job& server, const Caller& caller, const std::vector<std::string>& frames,
                     const UploadRequest& request) {
  while (true) {
    ASSIGN_OR_RETURN(UploadStream upload, server.api().uploads.Open(caller, request));
    UploadStep step = upload.Begin();
    for (const std::string& frame : std::span(frames).subspan(upload.progress().chunks)) {
      if (step.ok() && !*step) step = upload.Add(AsBytes(frame));
    }
    if (step.ok()) return *step ? Result<Verdict>(step->value()) : upload.Incomplete();
    if (step.status().code() != StatusCode::kUnavailable) return step.status();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Result<Verdict> Deliver(Job& server, const Caller& caller, const std::vector<std::string>& frames,
                        const Report& report, uint64_t update_id) {
  ASSIGN_OR_RETURN(const Download download, Fetch(server, caller));
  return Send(server, caller, frames, {download.terms->manifest_id, update_id, report});
}

}  // namespace fedpress
