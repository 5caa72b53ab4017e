#include "client/session/task_checks.h"

#include <algorithm>

#include "client/session/app_weights.h"
#include "client/session/open_task.h"
#include "client/session/private_report.h"
#include "client/session/private_update.h"
#include "core/errors.h"

namespace fedpress::internal {
namespace {

constexpr const char* kTermsFile = "terms";

bool InsistsOnPrivacy(const ClientOptions& options) {
  return options.require_secure_aggregation || options.min_cohort > 0 || InsistsOnNoise(options);
}

Status CheckReportIsHidden(const v1::Task& task, const ClientOptions& options) {
  if (!options.require_summed_reports || WithholdsReport(task, options)) return {};
  if (SumsReport(task)) {
    const uint32_t fewest = task.summed_reports().fewest_in_sum();
    if (IsTraining(task) || fewest >= options.min_cohort) return {};
    return FailedPrecondition(
        "the evaluation's sum could have as few as {} reports, and min_cohort is {}", fewest,
        options.min_cohort);
  }
  return FailedPrecondition(
      "the client insists that its metrics are summed, and the job would see those of its {} tasks",
      IsTraining(task) ? "train" : "evaluate");
}

bool TakesKind(const ClientOptions& options, uint32_t kind) {
  return std::ranges::any_of(options.kinds,
                             [&](TaskKind taken) { return static_cast<uint32_t>(taken) == kind; });
}

}  // namespace

TaskChecks::TaskChecks(const ClientOptions& options, const StateFolder& folder)
    : options_(options), folder_(folder) {
  Terms terms{folder.job_id()};
  const bool has_terms = folder.Load(kTermsFile, [&](StateReader& reader) {
    return terms.privacy.ParseFromString(reader.Text()) ? Status() : DataLoss("it holds no terms");
  });
  if (has_terms) last_training_ = std::move(terms);
}

Status TaskChecks::CheckKindOf(const v1::Task& task) const {
  if (task.kind() > static_cast<uint32_t>(TaskKind::kEvaluate))
    return FailedPrecondition("the server offers a task of the unknown kind {}", task.kind());
  if (TakesKind(options_, task.kind())) return {};
  return FailedPrecondition("the server offers {} task, which the client did not ask for",
                            IsTraining(task) ? "a train" : "an evaluate");
}

Status TaskChecks::CheckModel(const Manifest& manifest) const {
  if (options_.expected_tensors.empty()) return {};
  const Status fits = CheckFitsJob(options_.expected_tensors, manifest);
  return fits.ok() ? fits : FailedPrecondition("the job is for another model: {}", fits.message());
}

Status TaskChecks::CheckPrivacyOf(const v1::Task& task) const {
  RETURN_IF_ERROR(CheckReportIsHidden(task, options_));
  if (IsTraining(task)) return CheckPrivacy(task.privacy(), options_);
  if (task.privacy().ByteSizeLong() > 0) {
    return FailedPrecondition(
        "the server offers an evaluate task with privacy terms, which only an update can meet");
  }
  if (!InsistsOnPrivacy(options_)) return {};
  if (task.has_job_privacy()) return CheckPrivacy(task.job_privacy(), options_);
  // A server of version 0.1 sends no job_privacy, so the terms of the job's last train task stand
  // in.
  if (last_training_ && last_training_->job_id == task.job_id())
    return CheckPrivacy(last_training_->privacy, options_);
  return FailedPrecondition(
      "the client insists on secure aggregation or noise, and has not seen that the job of this "
      "evaluate task has it");
}

void TaskChecks::NoteAccepted(const v1::Task& task) {
  if (!IsTraining(task) || !InsistsOnPrivacy(options_) ||
      !TakesKind(options_, static_cast<uint32_t>(TaskKind::kEvaluate))) {
    return;
  }
  last_training_ = Terms{task.job_id(), task.privacy()};
  folder_.Save(kTermsFile,
               [&](StateWriter& writer) { writer.Text(task.privacy().SerializeAsString()); });
}

}  // namespace fedpress::internal
