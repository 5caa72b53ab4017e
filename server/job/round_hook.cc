#include "server/job/round_hook.h"

#include <nlohmann/json.hpp>

#include "core/config_json.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/modes/evaluation.h"
#include "server/telemetry/round_json.h"

namespace fedpress {
namespace {

constexpr size_t kMostConfigBytes = 500'000;  // A task, with its config, is one message.

// `changes` has a TOML document for each key.
Status Apply(const nlohmann::json& changes, const JobConfig& config, uint32_t round,
             Steering& steering) {
  if (changes.empty()) return {};
  if (!config.tls.relays.empty())
    return FailedPrecondition(
        "a job with relays cannot change its config, since they read it from the job file");
  for (const auto& [key, toml] : changes.items()) {
    const ConfigChange& change = steering.config[key] = {round, toml.get<std::string>(),
                                                         config.task_config.JsonOf(key, round)};
    RETURN_IF_ERROR(Within(TaskConfig::Parse(key, change).status(), "{}", Quoted(key)));
  }
  const size_t bytes = ToJson(config.task_config.At(round, steering.config)).size();
  if (bytes <= kMostConfigBytes) return {};
  return InvalidArgument("it has {}, and may have {}", HumanBytes(bytes),
                         HumanBytes(kMostConfigBytes));
}

}  // namespace

Result<bool> CallRoundHook(const JobConfig& config, Store& store, const KeepWaiting& keep_waiting) {
  const Commit& head = store.head();
  Steering steering = store.steering();
  if (!config.hooks.on_round || head.record.round == 0 || steering.version == head.version)
    return false;

  const uint32_t next = head.record.round + 1;
  nlohmann::ordered_json entry = JsonOf(RoundSummary::Of(head));
  AddDetails(head.record, entry);
  HookChannel& hooks = *config.hooks.channel;
  const auto waits = [&] { return keep_waiting("the on_round hook"); };
  ASSIGN_OR_RETURN(
      const nlohmann::json reply,
      hooks.Call("on_round",
                 {{"entry", entry},
                  {"version", IdText(head.version)},
                  {"rounds", config.rounds},
                  {"model", ModelForHook(store)},
                  {"next_config", ToJson(config.task_config.At(next, steering.config))}},
                 waits));
  const nlohmann::json& changes = reply.at("config");
  if (const Status applied = Apply(changes, config, next, steering); !applied.ok())
    return hooks.Refuse(Within(applied, "next_config"), waits);
  const bool stops = reply.at("stop") && next <= config.rounds;
  if (stops) steering.stopped_short_of = config.rounds;
  steering.version = head.version;
  RETURN_IF_ERROR(store.SetSteering(std::move(steering)));
  return stops || !changes.empty();
}

}  // namespace fedpress
