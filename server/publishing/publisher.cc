#include "server/publishing/publisher.h"

#include <algorithm>
#include <utility>

#include <spdlog/logger.h>

#include "compression/flatbuffer.h"
#include "compression/publication.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/publishing/choice.h"
#include "server/publishing/signer.h"
#include "server/storage/layout.h"

namespace fedpress {

uint64_t Publisher::generation() const {
  return Hash64(store_.checkpoints().commit, 2 * picks_ + (IsFinished() ? 1 : 0));
}

Status Publisher::Pick(uint32_t round) {
  const PublishPolicy policy = PolicyOf(config_.publish, store_.job());
  if (policy != PublishPolicy::kPicked) {
    return FailedPrecondition(
        R"(the job's publish.model is "{}"; to pick a round, set it to "picked")", NameOf(policy));
  }
  ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::ReadStarted(config_.state_dir));
  const Result<Commit> commit = snapshot.FindRound(round);
  if (!commit.ok()) return FailedPrecondition("{}", commit.status().message());
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(LoadOnce());
  Status published = Publish({round, commit->master});
  if (published.code() == StatusCode::kNotFound)
    return FailedPrecondition(
        "the model of round {} is no longer kept; see server.keep_checkpoints", round);
  ++picks_;
  return published;
}

Result<SharedCatalogue> Publisher::ReadCatalogue(const SharedCatalogue& /*held*/) {
  const MutexLock lock(mutex_);
  if (PolicyOf(config_.publish, store_.job()) != PublishPolicy::kNone) RETURN_IF_ERROR(LoadOnce());
  const bool is_finished = IsFinished();  // First, so that the checkpoints are then the last.
  const Result<Checkpoint> chosen =
      ChoosePublished(config_.publish, store_.job(), store_.checkpoints(), is_finished, record_);
  if (!chosen.ok()) {
    Catalogue none;
    none.why_none = chosen.status().message();
    return std::make_shared<const Catalogue>(std::move(none));
  }
  ASSIGN_OR_RETURN(const Identity signer, ReadPublishingIdentity(config_));
  RETURN_IF_ERROR(Publish(*chosen));
  // So every client gets a signature with most of its life ahead.
  const int64_t age = std::abs(UnixMilliseconds() - signed_at_ms_);
  if (signed_ == nullptr || signed_by_ != signer.certificate ||
      age > config_.publish.signature_lifetime.count() / 4) {
    ASSIGN_OR_RETURN(signed_, Sign(signer));
    signed_by_ = signer.certificate;
    signed_at_ms_ = UnixMilliseconds();
  }
  return signed_;
}

// Earlier models only save traffic, so the job does without those that cannot be read.
Status Publisher::LoadOnce() {
  if (frozen_) return {};
  const auto is_usable = [this](const Status& read) {
    if (!read.ok()) log_.warn("publishing goes on without a file: {}", read.message());
    return read.ok();
  };
  const Result<PublishedRecord> record = folder_.Read();
  if (!record.ok() && !IsLoss(record.status())) return record.status();
  if (is_usable(record.status())) record_ = *record;
  for (const Checkpoint& model : record_.models) {
    Result<ExactModel> opened = Open(model.master);
    if (is_usable(opened.status())) kept_.emplace(model.master.sha256, *std::move(opened));
  }
  Result<ExactModel> first = OpenFirstModel();
  if (is_usable(first.status())) first_ = *std::move(first);
  ASSIGN_OR_RETURN(ExactModel frozen, ExactModel::Of(store_.fixed(), store_.job().tensors, pool_));
  RETURN_IF_ERROR(store_.CheckUnchanged(store_.fixed().checksums));
  frozen_ = std::move(frozen);
  return {};
}

// The file is checked last, so that no digest of damaged values is ever signed.
Result<ExactModel> Publisher::Open(const StoredFile& master) const {
  ASSIGN_OR_RETURN(const MappedModel file, MapModel(config_.state_dir / master.path));
  ASSIGN_OR_RETURN(ExactModel model, ExactModel::Of(file, store_.job().tensors, pool_));
  RETURN_IF_ERROR(Snapshot{.folder = config_.state_dir}.Verify(master));
  return model;
}

// It lies beside the job's record, and is never pruned. It needs no check, since a tensor that is
// damaged gets an id that no client asks for.
Result<ExactModel> Publisher::OpenFirstModel() const {
  const Path epoch = (config_.state_dir / store_.job().fixed.path).parent_path();
  ASSIGN_OR_RETURN(const std::vector<Path> files, ListDirectory(epoch));
  const auto found = std::ranges::find_if(files, [](const Path& file) {
    return RoundOfFile(file) == 0 && file.extension() == ".safetensors";
  });
  if (found == files.end()) return NotFound("{} lacks the first model", epoch.string());
  ASSIGN_OR_RETURN(const MappedModel file, MapModel(*found));
  return ExactModel::Of(file, store_.job().tensors, pool_);
}

Status Publisher::Publish(const Checkpoint& model) {
  const std::string hash = model.master.sha256;
  PublishedRecord next = record_;
  next.policy = NameOf(PolicyOf(config_.publish, store_.job()));
  next.rollbacks = store_.checkpoints().rollbacks;
  const bool is_published = !next.models.empty() && next.models[0].round == model.round &&
                            next.models[0].master.sha256 == hash && kept_.contains(hash);
  if (is_published && next.policy == record_.policy && next.rollbacks == record_.rollbacks)
    return {};

  RETURN_IF_ERROR(store_.Confirm());
  ASSIGN_OR_RETURN(const StoredFile file, folder_.Keep(model.master));
  if (!kept_.contains(hash)) {
    ASSIGN_OR_RETURN(ExactModel opened, Open(file));
    kept_.emplace(hash, std::move(opened));
  }
  std::erase_if(next.models, [&](const Checkpoint& other) { return other.master.sha256 == hash; });
  next.models.insert(next.models.begin(), {model.round, file});
  next.models.resize(std::min(next.models.size(), config_.publish.keep));
  next.changed_ms = UnixMilliseconds();
  RETURN_IF_ERROR(Save(std::move(next)));
  log_.info("published the model after round {}", model.round);
  return {};
}

Status Publisher::Save(PublishedRecord record) {
  RETURN_IF_ERROR(store_.Confirm());
  RETURN_IF_ERROR(folder_.Write(record));
  std::erase_if(kept_, [&](const auto& entry) {
    return std::ranges::none_of(
        record.models, [&](const Checkpoint& model) { return model.master.sha256 == entry.first; });
  });
  record_ = std::move(record);
  signed_ = nullptr;
  return {};
}

// The published one first.
std::vector<const ExactModel*> Publisher::Masters() const {
  std::vector<const ExactModel*> masters;
  for (const Checkpoint& model : record_.models) {
    const auto found = kept_.find(model.master.sha256);
    if (found != kept_.end()) masters.push_back(&found->second);
  }
  if (first_) masters.push_back(&*first_);
  return masters;
}

// Clients take no statement from before the one that they hold. So its time is saved first, and
// never goes back with a clock; and a restored backup is still ahead, by the clock.
Result<SharedCatalogue> Publisher::Sign(const Identity& signer) {
  PublishedRecord next = record_;
  next.issued_ms = std::max(UnixMilliseconds(), record_.issued_ms + 1);
  RETURN_IF_ERROR(Save(std::move(next)));

  const std::vector<TensorSlot>& tensors = store_.job().tensors;
  const std::vector<const ExactModel*> masters = Masters();
  Catalogue catalogue;
  for (const ExactModel* master : masters) {
    for (uint32_t position = 0; position < tensors.size(); ++position) {
      const ExactModel& holder = tensors[position].IsUploaded() ? *master : frozen_.value();
      catalogue.tensor_ids.push_back(holder.id(position));
      if (master == masters.front()) catalogue.digests += holder.digest(position);
    }
  }
  catalogue.manifest = SerializeManifest(ManifestWithUpload(tensors, NoCompression()));

  schema::StatementT statement;
  statement.job = config_.name;
  statement.is_main_job = config_.publish.is_main_job;
  statement.round = record_.models.front().round;
  statement.model = ModelHash(catalogue.manifest, catalogue.digests);
  statement.issued_ms = record_.issued_ms;
  statement.expires_ms = UnixMilliseconds() + config_.publish.signature_lifetime.count();
  catalogue.statement = Serialized(statement);
  catalogue.version = IdOfHash(statement.model);
  catalogue.manifest_id = IdOfHash(Sha256(catalogue.manifest));
  catalogue.issued_ms = statement.issued_ms;
  if (!signer.key.empty()) {
    ASSIGN_OR_RETURN(catalogue.signature, SignerWith(signer.key)(SignedText(catalogue.statement)));
    for (const std::string& der : CertificateChain::FromPem(signer.certificate).Der())
      catalogue.certificates += der;
  }
  return std::make_shared<const Catalogue>(std::move(catalogue));
}

Result<Mapping> Publisher::ReadRecords(const WantedTensor& tensor) {
  const MutexLock lock(mutex_);
  std::vector<const ExactModel*> models = Masters();
  if (frozen_) models.push_back(&*frozen_);
  const auto holder_of = [&](uint64_t id) -> const ExactModel* {
    const auto found = std::ranges::find_if(
        models, [&](const ExactModel* model) { return model->id(tensor.position) == id; });
    return id != 0 && found != models.end() ? *found : nullptr;
  };
  const ExactModel* holder = holder_of(tensor.id);
  if (holder == nullptr) return Unavailable("the job has moved on from that model");
  return holder->Encode(tensor.position, holder_of(tensor.base), store_.epoch_folder(), pool_);
}

}  // namespace fedpress
