#include "server/storage/records.h"

#include <algorithm>

#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "server/storage/strict_json.h"

namespace fedpress {
namespace {

using Json = StrictJson;

// Ids are text, since many JSON readers would round a 64-bit number.
uint64_t IdFrom(const Json& json) { return std::stoull(json.get<std::string>(), nullptr, 16); }

template <typename T>
void PutIfSet(Json& json, const char* key, const std::optional<T>& value) {
  if (value) json[key] = *value;
}

template <typename T>
void GetIfThere(const Json& json, const char* key, std::optional<T>& value) {
  if (json.contains(key)) value = json.at(key).get<T>();
}

Json TensorAsJson(const JobRecord& job, size_t position) {
  const TensorSlot& slot = job.tensors[position];
  return {{"name", slot.name},
          {"dtype", slot.type.dtype_name()},
          {"shape", slot.type.shape()},
          {"bytes", slot.type.bytes()},
          {"role", NameOf(slot.role)},
          {"aliases", slot.aliases},
          {"initial_hash", IdText(job.initial_hashes[position])}};
}

void AddTensorFromJson(const Json& tensor, JobRecord& job) {
  job.tensors.push_back({tensor.at("name"),
                         *TensorType::Named(tensor.at("dtype").get<std::string>(),
                                            tensor.at("shape"), tensor.at("bytes")),
                         *ParseRole(tensor.at("role").get<std::string>()), tensor.at("aliases")});
  job.initial_hashes.push_back(IdFrom(tensor.at("initial_hash")));
}

// Messages may quote a path that is not UTF-8.
std::string JsonText(const Json& json) {
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

// A job's tensors pass through JSON values one at a time, in both directions. As one value they
// would take more memory than all else that the server holds for them.
std::string WithTensors(std::string_view job_text, const JobRecord& job) {
  const size_t end_of_list = job_text.rfind("[]") + 1;
  std::string text(job_text.substr(0, end_of_list));
  for (size_t position = 0; position < job.tensors.size(); ++position) {
    text += position == 0 ? "\n  " : ",\n  ";
    for (const char letter : JsonText(TensorAsJson(job, position))) {
      text += letter;
      if (letter == '\n') text += "  ";
    }
  }
  text.append("\n ").append(job_text.substr(end_of_list));
  return text;
}

Json ParseTakingTensors(std::string_view text, JobRecord& job) {
  bool is_in_tensors = false;
  return Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key) is_in_tensors = value == "tensors";
    if (!is_in_tensors || depth != 2 || event != Json::parse_event_t::object_end) return true;
    AddTensorFromJson(value, job);
    return false;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the library finds these
// by name.

FEDPRESS_JSON_FIELDS(StoredFile, path, sha256)
FEDPRESS_JSON_FIELDS(Traffic, up, down, uncompressed_up, uncompressed_down)
FEDPRESS_JSON_FIELDS(LiveStatus, address, committed, rounds, updates, updates_wanted,
                     waiting_clients, waiting_for, paused, evaluating, finished, epsilon)
FEDPRESS_JSON_FIELDS(PrivacySpent, noise_multiplier, clip_norm, rounds_charged, epsilon,
                     next_epsilon, delta)
FEDPRESS_JSON_FIELDS(StrategyState, strategy, file)
FEDPRESS_JSON_FIELDS(BestModel, metric, higher_is_better, value, round, master, evaluations_since)
FEDPRESS_JSON_FIELDS(FruitlessSearch, metric, higher_is_better, evaluations)
FEDPRESS_JSON_FIELDS(Absence, name, outcome, reason)

void to_json(Json& json, const Rollback& rollback) {
  json = {{"number", rollback.number},
          {"version", IdText(rollback.version)},
          {"at", rollback.at},
          {"from_round", rollback.from_round},
          {"to_round", rollback.to_round},
          {"replaced", rollback.replaced},
          {"kept", rollback.kept}};
}

void from_json(const Json& json, Rollback& rollback) {
  rollback = {json.at("number"),     IdFrom(json.at("version")), json.at("at"),
              json.at("from_round"), json.at("to_round"),        json.at("replaced"),
              json.at("kept")};
}

void to_json(Json& json, const Pointer& pointer) {
  json = {{"format", pointer.format}, {"commit", pointer.commit}, {"sequence", pointer.sequence}};
}

void from_json(const Json& json, Pointer& pointer) {
  json.at("format").get_to(pointer.format);
  if (pointer.format != kStateFormat) return;
  json.at("commit").get_to(pointer.commit);
  json.at("sequence").get_to(pointer.sequence);
}

void to_json(Json& json, const JobRecord& job) {
  json = {{"id", IdText(job.id)},
          {"metadata", job.metadata},
          {"fixed", job.fixed},
          {"token_key", job.token_key}};
  if (!job.privacy.empty()) json["privacy"] = job.privacy;
  json["tensors"] = Json::array();  // See WithTensors.
}

void from_json(const Json& json, JobRecord& job) {
  job.id = IdFrom(json.at("id"));
  json.at("metadata").get_to(job.metadata);
  json.at("fixed").get_to(job.fixed);
  json.at("token_key").get_to(job.token_key);
  if (json.contains("privacy")) json.at("privacy").get_to(job.privacy);
  for (const Json& tensor : json.at("tensors")) AddTensorFromJson(tensor, job);
}

void to_json(Json& json, const MaskedPart& part) {
  json = {{"attempt", IdText(part.attempt)}, {"tallies", part.tallies}};
}

void from_json(const Json& json, MaskedPart& part) {
  part = {IdFrom(json.at("attempt")), json.at("tallies")};
}

void to_json(Json& json, const SecureSummary& secure) {
  json = {{"cohort", secure.cohort},
          {"ring_bits", secure.ring_bits},
          {"largest_step", secure.largest_step}};
  PutIfSet(json, "clipped_share", secure.clipped_share);
}

void from_json(const Json& json, SecureSummary& secure) {
  secure = {json.at("cohort"), json.at("ring_bits"), json.at("largest_step")};
  GetIfThere(json, "clipped_share", secure.clipped_share);
}

void to_json(Json& json, const Participant& participant) {
  json = {{"name", participant.name},
          {"update_id", IdText(participant.update_id)},
          {"examples", participant.report.examples},
          {"metrics", participant.report.metrics},
          {"bytes", participant.bytes},
          {"certificate", participant.certificate},
          {"task_round", participant.task_round}};
  PutIfSet(json, "norm", participant.norm);
  PutIfSet(json, "clip_vote", participant.clip_vote);
  PutIfSet(json, "masked", participant.masked);
  if (!participant.relay.empty()) json["relay"] = participant.relay;
}

void from_json(const Json& json, Participant& participant) {
  json.at("name").get_to(participant.name);
  participant.update_id = IdFrom(json.at("update_id"));
  json.at("examples").get_to(participant.report.examples);
  json.at("metrics").get_to(participant.report.metrics);
  if (const Status valid = CheckReport(participant.report); !valid.ok())
    throw std::invalid_argument(valid.message());
  json.at("bytes").get_to(participant.bytes);
  json.at("certificate").get_to(participant.certificate);
  json.at("task_round").get_to(participant.task_round);
  GetIfThere(json, "norm", participant.norm);
  GetIfThere(json, "clip_vote", participant.clip_vote);
  GetIfThere(json, "masked", participant.masked);
  participant.relay = json.value("relay", "");
}

void to_json(Json& json, const Evaluation& evaluation) {
  json = {{"participants", evaluation.participants},
          {"traffic", evaluation.traffic},
          {"server_metrics", evaluation.server_metrics},
          {"failure", evaluation.failure}};
  if (!evaluation.warning.empty()) json["warning"] = evaluation.warning;
}

void from_json(const Json& json, Evaluation& evaluation) {
  json.at("participants").get_to(evaluation.participants);
  json.at("traffic").get_to(evaluation.traffic);
  json.at("server_metrics").get_to(evaluation.server_metrics);
  json.at("failure").get_to(evaluation.failure);
  evaluation.warning = json.value("warning", "");
}

void to_json(Json& json, const StoredPatch& patch) {
  json = {{"base", IdText(patch.base)}, {"bytes", patch.bytes}, {"file", patch.file}};
}

void from_json(const Json& json, StoredPatch& patch) {
  patch = {IdFrom(json.at("base")), json.at("bytes"), json.at("file")};
}

void to_json(Json& json, const PatchChain& chain) {
  json = {{"signature", IdText(chain.signature)},
          {"reference", chain.reference},
          {"patches", chain.patches},
          {"codec_states", chain.codec_states}};
}

void from_json(const Json& json, PatchChain& chain) {
  chain = {IdFrom(json.at("signature")), json.at("reference"), json.at("patches"),
           json.at("codec_states")};
}

void to_json(Json& json, const Commit& commit) {
  const RoundRecord& record = commit.record;
  json = {{"version", IdText(commit.version)},
          {"round", record.round},
          {"base_version", IdText(record.base_version)},
          {"failure", record.failure},
          {"participants", record.participants},
          {"absences", record.absences},
          {"traffic", record.traffic},
          {"seconds", record.seconds},
          {"closed_at", record.closed_at},
          {"job", commit.job},
          {"master", commit.master}};
  PutIfSet(json, "parent", commit.parent);
  PutIfSet(json, "chain", commit.chain);
  PutIfSet(json, "state", commit.state);
  PutIfSet(json, "best", commit.best);
  PutIfSet(json, "fruitless_search", commit.fruitless_search);
  PutIfSet(json, "evaluation", record.evaluation);
  PutIfSet(json, "secure", record.secure);
  PutIfSet(json, "privacy", commit.privacy);
  if (!commit.rollbacks.empty()) json["rollbacks"] = commit.rollbacks;
}

void from_json(const Json& json, Commit& commit) {
  RoundRecord& record = commit.record;
  commit.version = IdFrom(json.at("version"));
  json.at("round").get_to(record.round);
  record.base_version = IdFrom(json.at("base_version"));
  json.at("failure").get_to(record.failure);
  json.at("participants").get_to(record.participants);
  json.at("absences").get_to(record.absences);
  json.at("traffic").get_to(record.traffic);
  json.at("seconds").get_to(record.seconds);
  json.at("closed_at").get_to(record.closed_at);
  json.at("job").get_to(commit.job);
  json.at("master").get_to(commit.master);
  if (!(record.seconds >= 0 && record.seconds < 1e12)) throw std::out_of_range("seconds");
  GetIfThere(json, "parent", commit.parent);
  GetIfThere(json, "chain", commit.chain);
  GetIfThere(json, "state", commit.state);
  GetIfThere(json, "best", commit.best);
  GetIfThere(json, "fruitless_search", commit.fruitless_search);
  GetIfThere(json, "evaluation", record.evaluation);
  GetIfThere(json, "secure", record.secure);
  GetIfThere(json, "privacy", commit.privacy);
  commit.rollbacks = json.value("rollbacks", std::vector<Rollback>());
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

template <typename Record>
std::string ToJson(const Record& record) {
  std::string text = JsonText(record) + "\n";
  if constexpr (std::is_same_v<Record, JobRecord>) return WithTensors(text, record);
  return text;
}

template <typename Record>
Result<Record> FromJson(std::string_view text) {
  try {
    if constexpr (std::is_same_v<Record, JobRecord>) {
      JobRecord job;
      ParseTakingTensors(text, job).get_to(job);
      return job;
    }
    return Json::parse(text).get<Record>();
  } catch (const Json::exception& error) {
    return DataLoss("damaged record: {}", Quoted(error.what()));
  } catch (const std::logic_error& error) {  // A bad id, dtype, role or number.
    return DataLoss("damaged record: {}", error.what());
  }
}

template std::string ToJson(const Pointer&);
template std::string ToJson(const JobRecord&);
template std::string ToJson(const Commit&);
template std::string ToJson(const Participant&);
template std::string ToJson(const LiveStatus&);
template Result<Pointer> FromJson(std::string_view);
template Result<JobRecord> FromJson(std::string_view);
template Result<Commit> FromJson(std::string_view);
template Result<Participant> FromJson(std::string_view);
template Result<LiveStatus> FromJson(std::string_view);

std::string IdText(uint64_t id) { return fmt::format("{:016x}", id); }

uint64_t EvaluationVersion(uint64_t version) { return Hash64("evaluation", version); }

uint64_t SideVersion(uint64_t version) { return Hash64("side", version); }

Metrics Evaluation::AllMetrics() const {
  Metrics all = server_metrics;
  all.merge(MeanMetrics(participants));
  return all;
}

int64_t TotalExamples(const std::vector<Participant>& participants) {
  int64_t total = 0;
  for (const Participant& participant : participants) total += participant.report.examples;
  return total;
}

Metrics MeanMetrics(const std::vector<Participant>& participants) {
  struct Sum {
    long double weighted = 0;  // Wide enough that no finite metric overflows it.
    long double weight = 0;
  };
  std::map<std::string, Sum> sums;
  for (const Participant& participant : participants) {
    const auto weight = static_cast<long double>(participant.report.examples);
    if (weight == 0) continue;
    for (const auto& [name, value] : participant.report.metrics) {
      sums[name].weighted += weight * value;
      sums[name].weight += weight;
    }
  }
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums) means[name] = static_cast<double>(sum.weighted / sum.weight);
  return means;
}

}  // namespace fedpress
