#include "server/host/disk_need.h"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>
#include <spdlog/logger.h>

#include "compression/chunking.h"
#include "core/text.h"
#include "server/storage/store.h"
#include "server/transfer/patcher.h"

namespace fedpress {
namespace {

// Upper bounds, in bytes, on the parts of the formats in docs/reference/formats.md. Names come on
// top.
constexpr double kFileBytes = 4096;        // What a file wastes of its last block.
constexpr double kHeaderEntryBytes = 80;   // A tensor in a safetensors header,
constexpr double kJobEntryBytes = 200;     // and in job.json.
constexpr double kAxisBytes = 16;          // In either.
constexpr double kChunkBytes = 72;         // A chunk record but for its payload, and its offset.
constexpr double kCommitBytes = 2048;      // A commit but for the lists below.
constexpr double kParticipantBytes = 600;  // With the longest names.
constexpr double kMetricsBytes = 256 * (128 + 36);  // As many as a report may have, and as long.
constexpr double kPatchEntryBytes = 256;
constexpr double kCodecStateEntryBytes = 16 + 9 * kCodecStateBytes;

// A set of tensors in one file.
struct FileSizes {
  void Add(const TensorType& type, double name_bytes) {
    const auto values = static_cast<double>(type.bytes());
    plain += values + kHeaderEntryBytes + name_bytes +
             kAxisBytes * static_cast<double>(type.shape().size());
    chunked += values + kChunkBytes * ChunkCount(type);
  }

  double plain = kFileBytes;    // As safetensors.
  double chunked = kFileBytes;  // As chunk records, if nothing is compressed.
};

struct ModelSizes {
  ModelSizes(const JobTensors& tensors, const Metadata& metadata) {
    for (const auto& [key, text] : metadata) notes += JsonBytes(key) + JsonBytes(text) + 8;
    job_record += notes;
    for (size_t i = 0; i < tensors.slots.size(); ++i) {
      const TensorSlot& slot = tensors.slots[i];
      const double name_bytes = JsonBytes(slot.name);
      (slot.IsUploaded() ? master : fixed).Add(slot.MasterType(), name_bytes);
      if (slot.IsUploaded() && IsFloating(slot.type.dtype()))
        as_doubles.Add(WithDType(slot.type, DType::kF64), name_bytes);
      job_record += kJobEntryBytes + kAxisBytes * static_cast<double>(slot.type.shape().size());
      for (const std::string& name : slot.Names()) {
        exported.Add(slot.type, JsonBytes(name));
        job_record += JsonBytes(name) + 8;
      }
      if (!tensors.codecs[i].patch) continue;
      patched.Add(slot.MasterType(), name_bytes);
      codec_states += name_bytes + kCodecStateEntryBytes;
    }
  }

  static double JsonBytes(const std::string& text) {
    using Json = nlohmann::json;
    return static_cast<double>(
        Json(text).dump(-1, ' ', false, Json::error_handler_t::replace).size());
  }

  bool has_patches() const { return codec_states > 0; }

  FileSizes master;
  FileSizes as_doubles;
  FileSizes fixed;
  FileSizes patched;
  FileSizes exported;
  double notes = 0;
  double job_record = kFileBytes;
  double codec_states = 0;
};

double NeedOfModels(const JobConfig& config, const ModelSizes& sizes) {
  const EvaluationConfig& evaluation = config.evaluation;
  const size_t kept = config.keep_checkpoints == 0
                          ? config.rounds
                          : std::min<size_t>(config.keep_checkpoints, config.rounds);
  // Besides those that are kept: the first checkpoint, the next, and the best model.
  const auto copies = static_cast<double>(1 + config.aggregation.strategy->StateArrays().size());
  double need = static_cast<double>(kept + 2) * copies * sizes.master.plain;
  // The noise's last state, and its next.
  if (config.privacy.Has(NoiseKind::kFtrl))
    need += 2 * BufferedToeplitz::kMostBuffers * sizes.as_doubles.plain;
  if (evaluation.best_metric) need += sizes.master.plain;
  need += sizes.fixed.plain + sizes.job_record;
  // The encoded download, and the exact one that clients evaluate.
  need += (evaluation.rules ? 2 : 1) * (sizes.master.chunked + sizes.fixed.chunked);
  if (evaluation.command) need += sizes.exported.plain + sizes.notes;
  // Two references, the chain, and the step that is about to join it.
  // A budget has two of each, and the sum of the patches that a client has missed.
  if (sizes.has_patches()) {
    const double chain =
        2 * sizes.patched.plain + 3 * sizes.patched.chunked + Patcher::kMaxPatches * kFileBytes;
    need += config.budget_bits ? 2 * chain + sizes.patched.plain : chain;
  }
  return need;
}

// Those that may be uploading at one time.
double Uploaders(const RoundRules& rules) {
  return static_cast<double>(rules.clients_per_round + rules.extra_places + rules.concurrency);
}

double Evaluators(const EvaluationConfig& config) {
  return config.rules ? static_cast<double>(config.rules->clients_per_round) : 0;
}

double NeedOfUpdates(const JobConfig& config, const ModelSizes& sizes) {
  const auto clients = static_cast<double>(config.round_rules.clients_per_round);
  double need = Uploaders(config.round_rules) * (sizes.master.chunked + kParticipantBytes) +
                Evaluators(config.evaluation) * kFileBytes;
  if (config.aggregation.strategy->traits().is_external) need += (clients + 2) * sizes.master.plain;
  return need;
}

// A round that is evaluated has a second commit, which repeats the first.
struct HistorySizes {
  HistorySizes(const JobConfig& config, const ModelSizes& sizes) {
    const EvaluationConfig& evaluation = config.evaluation;
    const uint32_t regular = evaluation.every > 0 ? config.rounds / evaluation.every : 0;
    const double evaluations = evaluation.IsOn() ? std::min(regular + 1, config.rounds) : 0;
    const double commits = config.rounds + evaluations;
    const auto clients = static_cast<double>(config.round_rules.clients_per_round);
    const double uploaders = Uploaders(config.round_rules);
    const double evaluators = Evaluators(evaluation);

    double commit = kFileBytes + kCommitBytes + uploaders * kParticipantBytes;
    commit +=
        3 * static_cast<double>(config.job_tables.size());  // The round's config, as JSON in JSON.
    if (sizes.has_patches()) commit += Patcher::kMaxPatches * kPatchEntryBytes + sizes.codec_states;
    records = (commits + 1) * commit + evaluations * evaluators * kParticipantBytes +
              static_cast<double>(Store::RoomForRecord(config.round_rules.clients_per_round));

    double reports = evaluations * (evaluators + (evaluation.IsOnServer() ? 1 : 0)) + evaluators;
    if (!config.privacy.WithholdsReports()) reports += commits * clients + uploaders;
    metrics = reports * kMetricsBytes;
  }

  double records = 0;
  double metrics = 0;  // In the records and in the spool.
};

uint64_t BytesIn(const Path& folder) {
  std::error_code error;
  uint64_t bytes = 0;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->is_regular_file(error)) bytes += entry->file_size(error);
  }
  return bytes;
}

}  // namespace

void ReportDiskNeed(const JobConfig& config, const JobTensors& tensors, const Metadata& metadata,
                    spdlog::logger& log) {
  const ModelSizes sizes(tensors, metadata);
  const double models = NeedOfModels(config, sizes);
  const double updates = NeedOfUpdates(config, sizes);
  const HistorySizes history(config, sizes);

  std::error_code error;
  const uint64_t room =
      std::filesystem::space(config.state_dir, error).available + BytesIn(config.state_dir);
  const auto text = [](double bytes) {
    return HumanBytes(static_cast<uint64_t>(std::min(bytes, 0x1p63)));
  };
  const double need = models + updates + history.records + history.metrics;
  log.log(error || need <= static_cast<double>(room) ? spdlog::level::info : spdlog::level::warn,
          "the job needs up to {} of disk, and has {}: {} for models, {} for one round's updates "
          "if none is compressed, {} for the history, and {} for metrics if every report has the "
          "most that it may",
          text(need), HumanBytes(room), text(models), text(updates), text(history.records),
          text(history.metrics));
}

}  // namespace fedpress
