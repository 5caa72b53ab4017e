#include "server/host/model_export.h"

#include "core/errors.h"
#include "server/storage/snapshot.h"

namespace fedpress {

Result<Exported> ExportModel(const JobConfig& config, const ExportQuery& query,
                             const Path& output) {
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::Salvage(config.state_dir));
  // Whichever model is exported, the job has spent this much.
  std::optional<PrivacySpent> account = snapshot.head.privacy;
  if (account && snapshot.lost_rounds > 0)
    account = config.privacy.Charged(*account, account->rounds_charged + snapshot.lost_rounds);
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
  RETURN_IF_ERROR(snapshot.Export(round, output, query.trainable));
  return Exported{round, snapshot.damage.message()};
}

}  // namespace fedpress
