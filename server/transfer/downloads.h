#ifndef FEDPRESS_SERVER_TRANSFER_DOWNLOADS_H_
#define FEDPRESS_SERVER_TRANSFER_DOWNLOADS_H_

#include <atomic>
#include <memory>
#include <string_view>
#include <utility>

#include "server/config/job_tensors.h"
#include "server/storage/store.h"
#include "server/transfer/codec_usage.h"
#include "server/transfer/served_model.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// Decides how the job's model travels: in which codecs for each client, and by which patches.
class Downloads {
 public:
  // All must outlive this.
  Downloads(const JobConfig& config, const Store& store, ThreadPool& pool, spdlog::logger& log)
      : Downloads(config, store, pool, log, JobTensors::CodecsFor(config, store.job().tensors)) {}

  // For any thread. The first terms for a capability list encode the frozen tensors.
  Result<std::shared_ptr<const Terms>> TermsFor(std::string_view capabilities, bool is_evaluation);
  bool HasEncodedFrozenFor(std::string_view capabilities);
  CodecUsage& usage() { return usage_; }

  // For the thread that runs the job. Where patches fail, clients get full downloads instead.

  // Loads the patches of the store's head.
  void Load();
  // AddPatch puts the next patch in a round's commit. Call Advance once that commit is current.
  void AddPatch(PreparedCommit& next, uint64_t seed);
  void Advance();

  bool has_patches() const { return main_.edition.id != store_.head().version; }

  // The store's head, to train on or to evaluate.
  std::shared_ptr<ServedModel> Serve(bool is_evaluation, uint64_t seed) const;

 private:
  Downloads(const JobConfig& config, const Store& store, ThreadPool& pool, spdlog::logger& log,
            const JobCodecs& codecs);

  Edition OrPlain(Result<Edition> edition, const Commit& commit, const MappedModel& master) const;

  const Store& store_;
  const bool evaluates_exactly_;
  const EncodedModel::Context context_;
  EncodedModel frozen_;
  Negotiator negotiator_;
  Negotiator exact_negotiator_;
  CodecUsage usage_;
  std::atomic<bool> has_met_fallback_client_ = false;

  struct Chain {
    Patcher patcher;
    Edition edition;
    Edition next_edition;
  };
  Chain main_;
  Chain fallback_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_DOWNLOADS_H_
