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

// NOLINTBEGIN(misc-use-internal-linkage): to_json and from_json find these by their arguments.

FEDPRESS_JSON_RECORD(StoredFile, path, sha256)
FEDPRESS_JSON_RECORD(Traffic, up, down, uncompressed_up, uncompressed_down)
FEDPRESS_JSON_RECORD(LiveStatus, address, committed, rounds, updates, updates_wanted,
                     waiting_clients, waiting_for, paused, evaluating, finished, epsilon)
FEDPRESS_JSON_RECORD(BufferedToeplitz::Buffer, decay, scale)
FEDPRESS_JSON_RECORD(ReportSums::Metric, weighted, examples)
FEDPRESS_JSON_RECORD(ReportSums, examples, metrics)
FEDPRESS_JSON_RECORD(StrategyState, strategy, file)
FEDPRESS_JSON_RECORD(BestModel, metric, higher_is_better, value, round, master, evaluations_since)
FEDPRESS_JSON_RECORD(FruitlessSearch, metric, higher_is_better, evaluations)
FEDPRESS_JSON_RECORD(Checkpoint, round, master)
FEDPRESS_JSON_RECORD(PublishedRecord, models, policy, rollbacks, changed_ms, issued_ms)
FEDPRESS_JSON_RECORD(Absence, name, outcome, reason)
FEDPRESS_JSON_RECORD(SecureSummary, cohort, ring_bits, largest_step, clipped_share)
FEDPRESS_JSON_RECORD(ConfigChange, from_round, toml, replaced)

void ListFields(JsonFields& fields, PrivacySpent& spent) {
  FEDPRESS_JSON_MEMBERS(spent, noise_multiplier, clip_norm, rounds_charged, epsilon, next_epsilon,
                        delta);
  fields.AddUnlessZero("rounds_run", spent.rounds_run);
  fields.AddUnlessZero("rounds_unknown", spent.rounds_unknown);
  fields.AddUnlessEmpty("correlation", spent.correlation.buffers);
  if (!spent.correlation.IsDecaying()) throw std::out_of_range("correlation");
}

void ListFields(JsonFields& fields, Steering& steering) {
  fields.AddId("version", steering.version);
  FEDPRESS_JSON_MEMBERS(steering, config, stopped_short_of);
}

void ListFields(JsonFields& fields, Rollback& rollback) {
  fields.Add("number", rollback.number);
  fields.AddId("version", rollback.version);
  FEDPRESS_JSON_MEMBERS(rollback, at, from_round, to_round, replaced, kept, was_unmasking);
}

void ListFields(JsonFields& fields, Pointer& pointer) {
  fields.Add("format", pointer.format);
  if (fields.IsReading() && pointer.format != kStateFormat) return;
  FEDPRESS_JSON_MEMBERS(pointer, commit, sequence);
}

void ListFields(JsonFields& fields, JobRecord& job) {
  fields.AddId("id", job.id);
  FEDPRESS_JSON_MEMBERS(job, metadata, fixed, token_key);
  fields.AddUnlessEmpty("privacy", job.privacy);
  fields.Add("publishes", job.publishes);
  if (fields.IsReading()) {
    for (const Json& tensor : fields.source->at("tensors")) AddTensorFromJson(tensor, job);
  } else {
    (*fields.target)["tensors"] = Json::array();  // WithTensors fills it in.
  }
}

void ListFields(JsonFields& fields, MaskedPart& part) {
  fields.AddId("attempt", part.attempt);
  fields.Add("tallies", part.tallies);
}

void ListFields(JsonFields& fields, Participant& participant) {
  fields.Add("name", participant.name);
  fields.AddId("update_id", participant.update_id);
  FEDPRESS_JSON_MEMBERS(participant.report, examples, metrics);
  const Status valid = fields.IsReading() ? CheckReport(participant.report) : Status();
  if (!valid.ok()) throw std::invalid_argument(valid.message());
  FEDPRESS_JSON_MEMBERS(participant, bytes, certificate, task_round, norm, clip_vote, masked);
  fields.AddUnlessEmpty("relay", participant.relay);
  FEDPRESS_JSON_MEMBERS(participant, sent_share, passed_over);
}

void ListFields(JsonFields& fields, Evaluation& evaluation) {
  FEDPRESS_JSON_MEMBERS(evaluation, participants, traffic, server_metrics, failure, summed);
  fields.AddUnlessEmpty("warning", evaluation.warning);
}

void ListFields(JsonFields& fields, StoredPatch& patch) {
  fields.AddId("base", patch.base);
  FEDPRESS_JSON_MEMBERS(patch, bytes, file, squared_norm);
}

void ListFields(JsonFields& fields, PatchChain& chain) {
  fields.AddId("signature", chain.signature);
  FEDPRESS_JSON_MEMBERS(chain, reference, patches, codec_states, first_model, sent_share, reversal);
  fields.AddUnlessEmpty("fallback", chain.fallback);
}

void ListFields(JsonFields& fields, Commit& commit) {
  RoundRecord& record = commit.record;
  fields.AddId("version", commit.version);
  fields.Add("round", record.round);
  fields.AddId("base_version", record.base_version);
  FEDPRESS_JSON_MEMBERS(record, failure, participants, absences, traffic, seconds, closed_at);
  FEDPRESS_JSON_MEMBERS(commit, job, master);
  if (fields.IsReading() && !(record.seconds >= 0 && record.seconds < 1e12))
    throw std::out_of_range("seconds");
  FEDPRESS_JSON_MEMBERS(commit, parent, chain, state, best, fruitless_search);
  FEDPRESS_JSON_MEMBERS(record, evaluation, secure, summed);
  FEDPRESS_JSON_MEMBERS(commit, privacy, noise_state);
  fields.AddUnlessEmpty("rollbacks", commit.rollbacks);
  fields.AddUnlessEmpty("config", record.config);
  fields.AddUnlessEmpty("config_changes", commit.config_changes);
}

// NOLINTEND(misc-use-internal-linkage)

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
template std::string ToJson(const PublishedRecord&);
template Result<PublishedRecord> FromJson(std::string_view);
template std::string ToJson(const Steering&);
template Result<Steering> FromJson(std::string_view);

std::string IdText(uint64_t id) { return fmt::format("{:016x}", id); }

uint32_t ReplacedRounds(const Commit& head) {
  uint32_t rounds = 0;
  for (const Rollback& rollback : head.rollbacks) rounds += rollback.from_round - rollback.to_round;
  return rounds;
}

Checkpoints Checkpoints::Of(const Commit& commit) {
  Checkpoints checkpoints{
      .commit = commit.record.evaluation ? EvaluationVersion(commit.version) : commit.version,
      .newest = {commit.record.round, commit.master},
      .rollbacks = commit.rollbacks.size()};
  if (commit.best) checkpoints.best = {commit.best->round, commit.best->master};
  return checkpoints;
}

uint64_t EvaluationVersion(uint64_t version) { return Hash64("evaluation", version); }

uint64_t SideVersion(uint64_t version) { return Hash64("side", version); }

std::vector<StoredFile> PatchChain::Files() const {
  std::vector<StoredFile> files =
      fallback.empty() ? std::vector<StoredFile>() : fallback[0].Files();
  files.push_back(reference);
  for (const StoredPatch& patch : patches) files.push_back(patch.file);
  if (first_model) files.push_back(*first_model);
  return files;
}

}  // namespace fedpress
