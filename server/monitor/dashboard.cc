#include "server/monitor/dashboard.h"

#include <algorithm>
#include <memory>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/round_log.h"

namespace fedpress {
namespace {

constexpr size_t kMostRoundsCharted = 1500;
constexpr size_t kMostClientsListed = 200;
constexpr size_t kMostLayersListed = 500;

nlohmann::ordered_json JsonOf(const LayerReport::Leg& leg) {
  if (leg.codec.empty()) return nullptr;
  nlohmann::ordered_json json = {{"codec", leg.codec}};
  if (leg.bytes) json["bytes"] = *leg.bytes;
  if (leg.error) json["error"] = *leg.error;
  return json;
}

nlohmann::ordered_json JsonOf(std::vector<Lobby::Presence> clients) {
  const auto& names = Lobby::Presence::kStateNames;
  std::ranges::stable_sort(clients, {}, &Lobby::Presence::state);
  nlohmann::ordered_json json = {{"total", clients.size()},
                                 {"list", nlohmann::ordered_json::array()}};
  for (size_t state = 0; state < names.size(); ++state) {
    json["counts"][names.at(state)] = std::ranges::count(
        clients, static_cast<Lobby::Presence::State>(state), &Lobby::Presence::state);
  }
  clients.resize(std::min(clients.size(), kMostClientsListed));
  for (const auto& [name, state, silent_for] : clients) {
    json["list"].push_back({{"name", name},
                            {"state", names.at(static_cast<size_t>(state))},
                            {"silent_ms", silent_for.count()}});
  }
  return json;
}

}  // namespace

Result<std::string> Dashboard::Data() {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(status_.Refresh(coordinator_.config()));
  nlohmann::ordered_json json = JsonOf(status_, kMostRoundsCharted);
  json["model"] = coordinator_.config().model.at(0).filename().string();
  json["strategy"] = coordinator_.config().aggregation.name;
  if (status_.live && !status_.finished) json["wait"] = DescribeWait(*status_.live);
  const Traffic traffic = status_.TotalTraffic();
  json["traffic"] = {{"bytes", traffic.total()},
                     {"uncompressed_bytes", traffic.uncompressed_total()}};
  json["clients"] = JsonOf(coordinator_.Read().clients);

  json["refusals"] = nlohmann::ordered_json::array();
  for (const Activity::Refusal& refusal : coordinator_.activity().refusals()) {
    json["refusals"].push_back({{"at", UtcText(refusal.at)},
                                {"reason", NameOf(refusal.reason)},
                                {"what", refusal.what},
                                {"who", refusal.who},
                                {"why", refusal.why},
                                {"times", refusal.times}});
  }

  ASSIGN_OR_RETURN(const Activity::Usage usage, coordinator_.MainUsage());
  const std::shared_ptr<ServedVersion> served = coordinator_.served();
  if (const std::pair key(Hash64(served->id(), usage.terms->manifest_id), usage.upload_bytes);
      key != layers_key_) {
    ASSIGN_OR_RETURN(layers_,
                     ReportLayers(usage, *served, coordinator_.fixed_tensors(), kMostLayersListed));
    layers_key_ = key;
  }
  json["tensors"] = usage.terms->manifest.size();
  for (auto [slot, download, patch, upload] : layers_) {
    if (coordinator_.config().privacy.secure && slot.IsUploaded()) upload.codec = "masked";
    json["layers"].push_back({{"name", slot.name},
                              {"type", slot.type.ToString()},
                              {"role", NameOf(slot.role)},
                              {"bytes", slot.type.bytes()},
                              {"download", JsonOf(download)},
                              {"patch", JsonOf(patch)},
                              {"upload", JsonOf(upload)}});
  }
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace fedpress
