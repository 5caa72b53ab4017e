#include "client/session/open_task.h"

#include <algorithm>

#include "client/session/app_weights.h"
#include "client/session/retry.h"
#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace fedpress::internal {
namespace {

std::chrono::steady_clock::time_point DeadlineIn(uint64_t time_left_ms) {
  constexpr uint64_t kLongestMs = uint64_t{1} << 40;
  return std::chrono::steady_clock::now() +
         std::chrono::milliseconds(std::min(time_left_ms, kLongestMs));
}

// The start of `text` as valid UTF-8, without which Protocol Buffers refuses the whole message.
std::string ReasonText(std::string_view text) {
  constexpr size_t kMostBytes = 1000;
  std::string valid;
  for (text = text.substr(0, kMostBytes); !text.empty();) {
    const size_t bad = FindInvalidUtf8(text);
    valid += text.substr(0, bad);
    if (bad == std::string_view::npos) break;
    valid += "\uFFFD";
    text.remove_prefix(bad + 1);
  }
  return valid;
}

}  // namespace

OpenTask::OpenTask(v1::Task task, std::string job_name, const HeldModel& model,
                   const StateFolder& folder)
    : offer(std::move(task)),
      job(std::move(job_name)),
      app_dir(folder.enabled() ? folder.PathOf("app") : Path()),
      config(FromProto(offer.config())),
      tensors(DescribeTensors(model.manifest())),
      version(offer.version()),
      download_bytes(model.BytesToFetch(version, offer.download_bytes())),
      deadline(DeadlineIn(offer.time_left_ms())) {
  for (TensorInfo& info : tensors) {
    if (IsUploaded(info.role) && offer.privacy().fewest_in_sum() > 0) info.upload_codec = "masked";
  }
}

Status OpenTask::Renew(Transport& transport, bool at_once, const std::stop_token& stop) {
  v1::WatchRequest request;
  request.set_token(offer.token());
  request.set_at_once(at_once);
  ASSIGN_OR_RETURN(const v1::WatchResponse state, transport.Watch(request, stop));
  deadline = DeadlineIn(state.time_left_ms());
  if (state.cancelled()) round_closed = true;
  return {};
}

void ReleaseLease(const v1::Task& task, std::string_view reason, Transport& transport,
                  const std::stop_token& stop) {
  v1::ReleaseRequest request;
  request.set_token(task.token());
  request.set_reason(ReasonText(reason));
  transport.Release(request, stop);
}

Thread StartWatcher(std::shared_ptr<OpenTask> task, Transport& transport, std::stop_token cancel,
                    bool app_signs) {
  return Thread([task = std::move(task), &transport, cancel = std::move(cancel),
                 app_signs](const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kFirstPause(250);
    constexpr std::chrono::milliseconds kLongestPause(10'000);
    const auto renew = [&] { return task->Renew(transport, /*at_once=*/false, stop); };
    for (auto pause = kFirstPause; !task->round_closed && !cancel.stop_requested();) {
      const Status renewed = Retry(transport, {}, stop, renew);
      const bool may_pass = app_signs && renewed.code() == StatusCode::kUnauthenticated;
      if (!renewed.ok() && !(may_pass && Pause(pause, stop))) return;
      pause = renewed.ok() ? kFirstPause : std::min(2 * pause, kLongestPause);
    }
  });
}

}  // namespace fedpress::internal
