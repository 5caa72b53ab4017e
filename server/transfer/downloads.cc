#include "server/transfer/downloads.h"

#include <string>

#include <spdlog/logger.h>

namespace fedpress {

Downloads::Downloads(const JobConfig& config, const Store& store, ThreadPool& pool,
                     spdlog::logger& log, const JobCodecs& codecs)
    : store_(store),
      evaluates_exactly_(config.evaluation.lossless),
      context_{store.epoch_folder(), pool, [&log](const std::string& line) { log.warn(line); },
               [&store](const Checksums& model) { return store.CheckUnchanged(model); }},
      frozen_(store.fixed(), config.seed, context_),
      negotiator_(store.job(), codecs, frozen_),
      exact_negotiator_(store.job(), EvaluationCodecs(store.job().tensors, codecs), frozen_),
      patcher_(store, codecs, pool) {}

Result<std::shared_ptr<const Terms>> Downloads::TermsFor(std::string_view capabilities,
                                                         bool is_evaluation) {
  Negotiator& negotiator = is_evaluation && evaluates_exactly_ ? exact_negotiator_ : negotiator_;
  return negotiator.TermsFor(AsBytes(capabilities));
}

// Both negotiators send frozen tensors alike, so either has encoded them for the other.
bool Downloads::HasEncodedFrozenFor(std::string_view capabilities) {
  return negotiator_.IsQuick(AsBytes(capabilities)) ||
         exact_negotiator_.IsQuick(AsBytes(capabilities));
}

void Downloads::Load() { edition_ = OrPlain(patcher_.Load(), store_.head(), store_.master()); }

void Downloads::AddPatch(PreparedCommit& next, uint64_t seed) {
  Result<Edition> patched = patcher_.Advance(edition_, next, seed);
  next_edition_ = OrPlain(std::move(patched), next.commit, next.master);
}

Edition Downloads::OrPlain(Result<Edition> edition, const Commit& commit,
                           const MappedModel& master) const {
  if (edition.ok()) return *std::move(edition);
  context_.warn("every client will get a full download, since patches failed: " +
                edition.status().message());
  return Edition::Plain(commit, master);
}

std::shared_ptr<ServedModel> Downloads::Serve(bool is_evaluation, uint64_t seed) const {
  const SharedModel master = has_patches() ? SharedModel(store_.master()) : edition_.values;
  const bool is_exact = is_evaluation && evaluates_exactly_;
  return std::make_shared<ServedModel>(
      master, is_exact ? Edition{EvaluationVersion(store_.head().version), master} : edition_, seed,
      context_);
}

}  // namespace fedpress
