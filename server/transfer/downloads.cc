#include "server/transfer/downloads.h"

#include <string>

#include <spdlog/logger.h>

#include "core/errors.h"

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
      main_{{store, codecs, Patcher::Chain::kMain, pool}},
      fallback_{{store, codecs, Patcher::Chain::kFallback, pool}} {}

Result<std::shared_ptr<const Terms>> Downloads::TermsFor(std::string_view capabilities,
                                                         bool is_evaluation) {
  Negotiator& negotiator = is_evaluation && evaluates_exactly_ ? exact_negotiator_ : negotiator_;
  ASSIGN_OR_RETURN(auto terms, negotiator.TermsFor(AsBytes(capabilities)));
  if (terms->takes_fallback_patches && !has_met_fallback_client_.exchange(true)) {
    context_.warn(
        "a client lacks the codec lowrank, and keeps to the budget with an older one, with which "
        "training can overshoot and diverge; update its app, or raise compression.budget_bits to "
        "1");
  }
  return terms;
}

// Both negotiators send frozen tensors alike, so either has encoded them for the other.
bool Downloads::HasEncodedFrozenFor(std::string_view capabilities) {
  return negotiator_.IsQuick(AsBytes(capabilities)) ||
         exact_negotiator_.IsQuick(AsBytes(capabilities));
}

void Downloads::Load() {
  for (Chain* chain : {&main_, &fallback_})
    chain->edition = OrPlain(chain->patcher.Load(), store_.head(), store_.master());
}

void Downloads::AddPatch(PreparedCommit& next, uint64_t seed) {
  for (Chain* chain : {&main_, &fallback_}) {
    Result<Edition> patched = chain->patcher.Advance(chain->edition, next, seed);
    chain->next_edition = OrPlain(std::move(patched), next.commit, next.master);
  }
}

void Downloads::Advance() {
  for (Chain* chain : {&main_, &fallback_}) chain->edition = std::exchange(chain->next_edition, {});
}

Edition Downloads::OrPlain(Result<Edition> edition, const Commit& commit,
                           const MappedModel& master) const {
  if (edition.ok()) return *std::move(edition);
  context_.warn("every client will get a full download, since patches failed: " +
                edition.status().message());
  return Edition::Plain(commit, master);
}

std::shared_ptr<ServedModel> Downloads::Serve(bool is_evaluation, uint64_t seed) const {
  const SharedModel master = has_patches() ? SharedModel(store_.master()) : main_.edition.values;
  const auto serve = [&](const Chain& chain, Edition edition,
                         std::unique_ptr<ServedModel> fallback) {
    return std::make_unique<ServedModel>(master, std::move(edition), chain.patcher.encoder(),
                                         store_.head().record.round, seed, context_,
                                         std::move(fallback));
  };
  if (is_evaluation && evaluates_exactly_)
    return serve(main_, {EvaluationVersion(store_.head().version), master}, nullptr);
  const bool has_fallback = !fallback_.patcher.encoder().tensors.empty();
  return serve(main_, main_.edition,
               has_fallback ? serve(fallback_, fallback_.edition, nullptr) : nullptr);
}

}  // namespace fedpress
