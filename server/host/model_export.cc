#include "server/host/model_export.h"

#include "core/errors.h"
#include "server/config/privacy_account.h"
#include "server/modes/privacy/statement.h"
#include "server/storage/snapshot.h"
#include "server/telemetry/self_reports.h"

namespace fedpress {
namespace {

// Snapshot::Export adds epsilon and delta. Sites' own figures say nothing of a model whose newest
// round has none, so the history is not read for them then.
Result<Metadata> PrivacyNotes(const PrivacyConfig& privacy, const Snapshot& snapshot) {
  const std::string prefix = kPrivacyNotePrefix;
  Metadata notes;
  if (const std::optional<PrivacySpent>& account = snapshot.head.privacy) {
    for (const auto& [key, text] : Guarantee::Of(privacy, *account).Rows())
      notes[prefix + key] = text;
  }
  if (!SelfReportedEpsilon(snapshot.head.record)) return notes;
  ASSIGN_OR_RETURN(const SelfReports sites, SelfReports::Read(snapshot));
  notes[prefix + "self_reported"] = sites.Describe();
  return notes;
}

}  // namespace

Result<Exported> ExportModel(const JobConfig& config, const ExportQuery& query,
                             const Path& output) {
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::Salvage(config.state_dir));
  // Whichever model is exported, the job has spent this much, under the settings that it began
  // with.
  ASSIGN_OR_RETURN(const PrivacyConfig privacy, PrivacyConfig::OfFixed(snapshot.job.privacy));
  std::optional<PrivacySpent> account = snapshot.head.privacy;
  if (account) {
    ASSIGN_OR_RETURN(account, ChargedForUnrecorded(snapshot, /*was_unmasking=*/false));
  }
  ASSIGN_OR_RETURN(const Metadata notes, PrivacyNotes(privacy, snapshot));
  if (query.before_rollback) {
    ASSIGN_OR_RETURN(snapshot, snapshot.BeforeRollback(*query.before_rollback));
  }
  snapshot.head.privacy = account;
  if (!snapshot.damage.ok() && !query.round && !query.best) {
    return DataLoss("{}. The newest round that is intact is exported with --round {}",
                    snapshot.damage.message(), snapshot.round_to_resume);
  }
  const std::optional<BestModel>& best = snapshot.head.best;
  if (query.best && !best)
    return NotFound(
        "there is no best model yet; it needs evaluation.best, and an evaluation with that metric");
  const uint32_t round =
      query.best ? best->round : query.round.value_or(snapshot.head.record.round);
  RETURN_IF_ERROR(snapshot.Export(round, output, query.trainable, notes));
  return Exported{round, snapshot.damage.message()};
}

}  // namespace fedpress
