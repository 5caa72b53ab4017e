#include "server/telemetry/round_json.h"

#include <nlohmann/json.hpp>

namespace fedpress {

nlohmann::ordered_json JsonOf(const RoundSummary& round) {
  nlohmann::ordered_json json = {
      {"round", round.round},
      {"clients", round.clients},
      {"examples", round.examples},
      {"bytes_up", round.traffic.up},
      {"bytes_down", round.traffic.down},
      {"uncompressed_bytes_up", round.traffic.uncompressed_up},
      {"uncompressed_bytes_down", round.traffic.uncompressed_down},
      {"metrics", round.metrics},
      {"seconds", round.seconds},
      {"closed_at", round.closed_at},
  };
  if (const auto& secure = round.secure) {
    json["secure"] = {{"cohort", secure->cohort},
                      {"ring_bits", secure->ring_bits},
                      {"largest_step", secure->largest_step}};
    if (secure->clipped_share) json["secure"]["clipped_share"] = *secure->clipped_share;
  }
  if (round.privacy) {
    json["epsilon"] = round.privacy->epsilon;
    json["next_clip_norm"] = round.privacy->clip_norm;
  }
  if (round.self_reported_epsilon) json["self_reported_epsilon"] = *round.self_reported_epsilon;
  if (round.sent_share) json["sent_share"] = *round.sent_share;
  if (round.patch_sent_share) json["patch_sent_share"] = *round.patch_sent_share;
  if (round.is_lost) json["record_lost"] = true;
  if (!round.failure.empty()) json["failure"] = round.failure;
  if (const auto& evaluation = round.evaluation) {
    json["evaluation"] = {{"metrics", evaluation->metrics},
                          {"clients", evaluation->clients},
                          {"examples", evaluation->examples},
                          {"client_metrics", evaluation->client_metrics},
                          {"server_metrics", evaluation->server_metrics},
                          {"bytes_down", evaluation->traffic.down},
                          {"uncompressed_bytes_down", evaluation->traffic.uncompressed_down}};
    if (!evaluation->failure.empty()) json["evaluation"]["failure"] = evaluation->failure;
    if (!evaluation->warning.empty()) json["evaluation"]["warning"] = evaluation->warning;
  }
  return json;
}

void AddDetails(const RoundRecord& record, nlohmann::ordered_json& entry) {
  using Json = nlohmann::ordered_json;
  if (Json config = Json::parse(record.config, nullptr, /*allow_exceptions=*/false);
      config.is_object())
    entry["config"] = std::move(config);
  if (!record.evaluation || record.evaluation->participants.empty()) return;
  Json& sites = entry["evaluation"]["sites"] = Json::array();
  for (const Participant& site : record.evaluation->participants) {
    if (record.evaluation->summed && site.report.examples == 0) continue;  // It is in that sum.
    sites.push_back({{"name", site.name},
                     {"examples", site.report.examples},
                     {"metrics", site.report.metrics}});
  }
}

}  // namespace fedpress
