// What the state folder remembers, as values. docs/reference/formats.md describes their JSON.

#ifndef FEDPRESS_SERVER_STORAGE_RECORDS_H_
#define FEDPRESS_SERVER_STORAGE_RECORDS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compression/chunking.h"
#include "compression/manifest.h"
#include "core/safetensors_format.h"
#include "fedpress/report.h"
#include "privacy/report_sums.h"
#include "server/accounting/buffered_toeplitz.h"
#include "server/scheduling/round.h"

namespace fedpress {

inline constexpr int kStateFormat = 1;

// A model's metadata may give a tensor's role, or the tensor to which it is tied, under these
// prefixes and the tensor's name. The tool that saves a model knows both better than a glob does.
inline constexpr const char* kRoleNotePrefix = "fedpress.role:";
inline constexpr const char* kTieNotePrefix = "fedpress.same_as:";
// What an export says of the job that made it. A job that starts from that file ignores these.
inline constexpr const char* kLocalNotePrefix = "fedpress.local:";
inline constexpr const char* kPrivacyNotePrefix = "fedpress.privacy:";
inline constexpr const char* kTrainableOnlyNote = "fedpress.trainable_only";

// A file that never changes.
struct StoredFile {
  std::string path;  // Relative to the state folder.
  std::string sha256;
};

// What stays the same throughout a job.
struct JobRecord {
  uint64_t id = 0;
  std::vector<TensorSlot> tensors;
  std::vector<uint64_t> initial_hashes;  // Of each tensor's bytes in the job's first model.
  Metadata metadata;
  StoredFile fixed;  // The frozen and local tensors.
  StoredFile token_key;
  std::map<std::string, std::string> privacy;  // The settings that may not change, by key.
  std::optional<bool> publishes;  // By default. Absent if an earlier version began the job.
};

// What goes with a masked update.
struct MaskedPart {
  uint64_t attempt = 0;
  std::vector<uint32_t> tallies;
};

// One accepted update.
struct Participant {
  std::string name;
  uint64_t update_id = 0;
  Report report;
  uint64_t bytes = 0;
  std::string certificate;           // Its SHA-256 fingerprint; empty without TLS.
  uint32_t task_round = 0;           // Earlier than the round that has the update, if it is stale.
  std::optional<double> norm;        // Before clipping, if the job caps it.
  std::optional<double> clip_vote;   // With the client's noise on it.
  std::optional<MaskedPart> masked;  // In the spool only.
  std::string relay;                 // If it came through one.
  std::optional<double> sent_share;  // As the client says; see UploadHeader.
  std::optional<bool> passed_over;   // By the strategy.
};

// The bytes of frames, and what the same tensors would have taken as they are.
struct Traffic {
  uint64_t up = 0;
  uint64_t down = 0;
  uint64_t uncompressed_up = 0;
  uint64_t uncompressed_down = 0;

  uint64_t total() const { return up + down; }
  uint64_t uncompressed_total() const { return uncompressed_up + uncompressed_down; }

  Traffic& operator+=(const Traffic& more) {
    up += more.up;
    down += more.down;
    uncompressed_up += more.uncompressed_up;
    uncompressed_down += more.uncompressed_down;
    return *this;
  }
};

using Metrics = std::map<std::string, double>;

// `summed` is what the participants have reported under masks, and not each on its own.
int64_t TotalExamples(const std::vector<Participant>& participants,
                      const std::optional<ReportSums>& summed = std::nullopt);

// Each is a mean over the clients that reported it, weighted by their examples.
Metrics MeanMetrics(const std::vector<Participant>& participants,
                    const std::optional<ReportSums>& summed = std::nullopt);

// The plain mean, over those who have stated theirs.
std::optional<double> MeanSentShare(const std::vector<Participant>& participants);

// Of the model after a round.
struct Evaluation {
  std::vector<Participant> participants;
  Traffic traffic;
  Metrics server_metrics;
  std::string failure;  // Of the server's command.
  std::string warning;  // What the command's output lacked, or why reports could not be summed.
  std::optional<ReportSums> summed;

  // The clients' means, and the server's, which take precedence.
  Metrics AllMetrics() const;
};

// How a round was summed securely.
struct SecureSummary {
  uint32_t cohort = 0;
  int ring_bits = 0;
  double largest_step = 0;  // Of any tensor's grid.
  std::optional<double> clipped_share;
};

struct RoundRecord {
  uint32_t round = 0;  // 0 stands for the job's first model.
  uint64_t base_version = 0;
  std::string failure;  // If not empty, why the round left the model as it was.
  std::vector<Participant> participants;
  std::vector<Absence> absences;
  Traffic traffic;
  double seconds = 0;
  std::string closed_at;  // RFC 3339, in UTC.
  std::string config;     // Of its tasks, as JSON. Empty if an earlier version ran the round.

  std::optional<Evaluation> evaluation;
  std::optional<SecureSummary> secure;
  std::optional<ReportSums> summed;
};

struct StrategyState {
  std::string strategy;
  StoredFile file;
};

struct BestModel {
  std::string metric;
  bool higher_is_better = false;
  double value = 0;
  uint32_t round = 0;
  StoredFile master;
  uint32_t evaluations_since = 0;
};

// The search for a best model, while no evaluation has given the metric that it goes by.
struct FruitlessSearch {
  std::string metric;
  bool higher_is_better = false;
  uint32_t evaluations = 0;
};

// A run of chunk records: the step from the edition `base` to the next.
struct StoredPatch {
  uint64_t base = 0;
  uint64_t bytes = 0;
  StoredFile file;
  std::optional<double> squared_norm;  // Of its part in `lowrank`.
};

// See server/transfer/patcher.h. Only the newest commit's files are kept.
struct PatchChain {
  // All that serving it takes.
  std::vector<StoredFile> Files() const;

  uint64_t signature = 0;  // Of the patched tensors and their codecs' ids.
  StoredFile reference;
  std::vector<StoredPatch> patches;  // Oldest first.
  std::map<std::string, CodecState> codec_states;

  // These are only for patches in `lowrank`.
  std::optional<StoredFile> first_model;  // The master of round 0, for apps that have shipped it.
  std::optional<double> sent_share;  // Of the squared distance to the master, by the last patch.
  std::optional<double> reversal;    // See server/aggregation/lag.h.
  std::vector<PatchChain> fallback;  // None, or one for clients that lack the codec.
};

// The account of differential privacy.
struct PrivacySpent {
  double noise_multiplier = 0;
  double clip_norm = 0;         // For the next round.
  uint32_t rounds_charged = 0;  // To the client that has had the most, replaced ones included.
  double epsilon = 0;
  double next_epsilon = 0;  // After one more.
  double delta = 0;

  // Limits on participation need these, and an earlier version's account may lack them.
  uint32_t rounds_run = 0;      // Replaced ones included.
  uint32_t rounds_unknown = 0;  // Nobody knows who was in them, so they are charged to everyone.
  BufferedToeplitz correlation;
};

// A return to an earlier round.
struct Rollback {
  uint32_t number = 0;   // From 1.
  uint64_t version = 0;  // That it began.
  std::string at;        // RFC 3339, in UTC.
  uint32_t from_round = 0;
  uint32_t to_round = 0;
  StoredFile replaced;                // The commit that was the newest. It and its files stay.
  std::vector<StoredFile> kept;       // Those of its models that the new history may share.
  std::optional<bool> was_unmasking;  // It has dropped a secure sum that may have been seen.
};

// A value that the on_round hook has given to a key of the tasks' config.
struct ConfigChange {
  uint32_t from_round = 0;
  std::string toml;      // A document with that one key.
  std::string replaced;  // What the job file had for the key in that round, as JSON.
};
using ConfigChanges = std::map<std::string, ConfigChange>;  // The last for each key.

// What the on_round hook has decided.
struct Steering {
  uint64_t version = 0;  // Of the commit for which it was last called.
  ConfigChanges config;
  std::optional<uint32_t> stopped_short_of;  // The job.rounds under which it has stopped the job.
};

// The job after one round. Each commit names its parent, so the newest holds the whole history.
struct Commit {
  uint64_t version = 0;
  RoundRecord record;
  StoredFile job;
  StoredFile master;  // The trainable tensors in master precision, and the buffers.
  std::optional<StoredFile> parent;
  std::optional<PatchChain> chain;
  std::optional<StrategyState> state;
  std::optional<BestModel> best;
  std::optional<FruitlessSearch> fruitless_search;
  std::vector<Rollback> rollbacks;  // All that the job has had, oldest first.
  std::optional<PrivacySpent> privacy;
  std::optional<StoredFile> noise_state;  // DP-FTRL's. It is erased once there is a newer commit.
  ConfigChanges config_changes;           // Those in force during its round.
};

// The rounds that the job's rollbacks have replaced.
uint32_t ReplacedRounds(const Commit& head);

struct Checkpoint {
  uint32_t round = 0;
  StoredFile master;
};

// The models that a commit offers for publishing.
struct Checkpoints {
  static Checkpoints Of(const Commit& commit);

  uint64_t commit = 0;  // Differs from one to the next.
  Checkpoint newest;
  std::optional<Checkpoint> best;
  size_t rollbacks = 0;
};

// What a job has published. Times are in milliseconds since 1970.
struct PublishedRecord {
  std::vector<Checkpoint> models;  // The published one, and then those before it.
  std::string policy;              // The publish.model that chose the first.
  size_t rollbacks = 0;            // How many the job had had then.
  int64_t changed_ms = 0;
  int64_t issued_ms = 0;  // Of the last statement.
};

// What stands for a version in the tasks that evaluate it.
uint64_t EvaluationVersion(uint64_t version);

// Names the spool of what is sent on a version besides plain updates: masked ones, or relays' sums.
uint64_t SideVersion(uint64_t version);

// Names the current commit. Unlike a commit's files, it is replaced.
struct Pointer {
  int format = kStateFormat;
  StoredFile commit;
  uint64_t sequence = 0;  // Grows with each swap, so the newest of several copies is known.
};

// What a running server says about its open round. Nothing depends on it.
struct LiveStatus {
  std::string address;
  uint32_t committed = 0;
  uint32_t rounds = 0;
  size_t updates = 0;
  size_t updates_wanted = 0;
  size_t waiting_clients = 0;
  std::string waiting_for;
  bool paused = false;
  bool evaluating = false;
  bool finished = false;
  double epsilon = -1;  // Without differential privacy.

  bool operator==(const LiveStatus&) const = default;
};

// For Pointer, JobRecord, Commit, Participant, PublishedRecord, Steering and LiveStatus.
template <typename Record>
std::string ToJson(const Record& record);
template <typename Record>
Result<Record> FromJson(std::string_view text);

std::string IdText(uint64_t id);  // 16 hex digits.

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_RECORDS_H_
