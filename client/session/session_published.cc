// How the Session fetches a published model. It touches neither the open task nor what the client
// holds for training.

#include <optional>

#include "client/session/app_weights.h"
#include "client/session/first_model.h"
#include "client/session/session.h"
#include "core/errors.h"
#include "core/report.h"

namespace fedpress::internal {

Result<PublishedCopy*> Session::FindModel(const std::string& named_job,
                                          const std::stop_token& stop) {
  const std::string& job = named_job.empty() ? options_.job : named_job;
  if (job == kAnyJob)
    return InvalidArgument("a client that takes any job must name the one whose model it wants");
  PublishedCopy& copy = published_.try_emplace(job, options_, folder_, job).first->second;
  const Status found =
      Retry(*transport_, retry_, stop, [&] { return copy.Find(*transport_, stop); });
  copy.Close();
  RETURN_IF_ERROR(found);
  RETURN_IF_ERROR(checks_.CheckModel(copy.manifest()));
  return &copy;
}

Status Session::FetchPublished(PublishedCopy& copy, Model& weights, const std::stop_token& stop) {
  if (stop.stop_requested()) return Cancelled("the client was cancelled");
  RETURN_IF_ERROR(CheckFitsJob(weights, copy.manifest()));
  SpareDownloads(copy, copy.Missing(weights));
  const auto download = [&](Headway& headway) -> Status {
    for (std::vector<uint32_t> missing; !(missing = copy.Missing(weights)).empty();) {
      RETURN_IF_ERROR(copy.Download(std::move(missing), *transport_, headway, stop));
      RETURN_IF_ERROR(CheckFitsJob(weights, copy.manifest()));  // It may be another job's by now.
    }
    return {};
  };
  Status fetched = RetryTransfer(*transport_, retry_, stop, download);
  if (const Status handed = fetched.ok() ? copy.HandOver(weights) : Status(); !handed.ok()) {
    Log(LogLevel::kWarning, handed.message() + "; it is fetched again");
    fetched = RetryTransfer(*transport_, retry_, stop, download);
    if (fetched.ok()) fetched = copy.HandOver(weights);
  }
  copy.Close();
  return fetched;
}

// The device may have a missing tensor already, or older values of it: in the file that the app has
// shipped with, or among the frozen tensors of its tasks.
void Session::SpareDownloads(PublishedCopy& copy, std::vector<uint32_t> missing) {
  std::erase_if(missing, [&](uint32_t position) { return !copy.IsWithoutBase(position); });
  if (missing.empty()) return;
  Buffer file;
  const Result<ModelView> shipped =
      options_.first_model.empty() ? ModelView() : ReadFirstModel(options_.first_model, file);
  Status used = shipped.status();
  for (const uint32_t position : missing) {
    if (!used.ok()) break;
    const ManifestEntry& entry = copy.manifest()[position];
    if (const auto found = TensorsOf(entry, *shipped);
        !found.empty() && found[0]->type == entry.type) {
      used = copy.Adopt(position, found[0]->bytes);
    } else if (const std::optional<Tensor> frozen = model().FrozenLike(entry, position)) {
      used = copy.Adopt(position, frozen->bytes());
    }
  }
  if (!used.ok())
    Log(LogLevel::kWarning,
        "the published model cannot build on what the device has: " + used.message());
}

}  // namespace fedpress::internal
