#include "client/open_task.h"

#include <algorithm>

#include "core/errors.h"
#include "proto/wire.h"

namespace fedpress::internal {
namespace {

std::chrono::steady_clock::time_point DeadlineIn(uint64_t time_left_ms) {
  constexpr uint64_t kLongestMs = uint64_t{1} << 40;
  return std::chrono::steady_clock::now() +
         std::chrono::milliseconds(std::min(time_left_ms, kLongestMs));
}

}  // namespace

OpenTask::OpenTask(v1::Task task, const HeldModel& model)
    : offer(std::move(task)),
      config(FromProto(offer.config())),
      download_bytes(model.version() == offer.version() ? 0 : offer.download_bytes()),
      deadline(DeadlineIn(offer.time_left_ms())) {
  for (const ManifestEntry& entry : model.manifest()) {
    for (const std::string& name : entry.Names()) {
      tensors.push_back(
          {name, entry.type, entry.role, entry.download->text,
           offer.privacy().fewest_in_sum() > 0 && entry.IsUploaded() ? "masked"
                                                                     : entry.upload->text,
           entry.patch ? entry.patch->text : "", name == entry.name ? "" : entry.name});
    }
  }
  std::ranges::sort(tensors, {}, &TensorInfo::name);
  for (const uint32_t position : model.MissingFrozen()) {
    download_bytes += model.manifest()[position].download_bytes;
  }
}

Status OpenTask::Renew(Connection& connection, bool at_once, const std::stop_token& stop) {
  v1::WatchRequest request;
  request.set_token(offer.token());
  request.set_at_once(at_once);
  ASSIGN_OR_RETURN(const v1::WatchResponse state, connection.Watch(request, stop));
  deadline = DeadlineIn(state.time_left_ms());
  if (state.cancelled()) round_closed = true;
  return {};
}

std::jthread Watch(std::shared_ptr<OpenTask> task, Connection& connection, std::stop_token cancel) {
  return std::jthread([task = std::move(task), &connection,
                       cancel = std::move(cancel)](const std::stop_token& stop) {
    const auto renew = [&] { return task->Renew(connection, /*at_once=*/false, stop); };
    while (!task->round_closed && !cancel.stop_requested() &&
           connection.Retry({}, stop, renew).ok()) {
    }
  });
}

}  // namespace fedpress::internal
