#include "server/transfer/negotiator.h"

#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress {
namespace {

// What a client gets of one set of choices.
struct AgreedCodecs {
  static Result<AgreedCodecs> Of(const CodecChoices& choices, const Capabilities& capabilities,
                                 const std::string& tensor) {
    ASSIGN_OR_RETURN(CodecSpec download, Within(Negotiate(choices.download, capabilities.download),
                                                "downloading tensor {}", Quoted(tensor)));
    ASSIGN_OR_RETURN(const CodecSpec upload, Within(Negotiate(choices.upload, capabilities.upload),
                                                    "uploading tensor {}", Quoted(tensor)));
    const auto can_take = [&](const std::optional<CodecSpec>& patch) {
      return patch && capabilities.features.contains(kPatchesFeature) &&
             Negotiate(std::span(&*patch, 1), capabilities.download).ok();
    };
    const bool falls_back = !can_take(choices.patch) && can_take(choices.fallback_patch);
    const std::optional<CodecSpec>& patch = falls_back ? choices.fallback_patch : choices.patch;
    return AgreedCodecs{Shared(std::move(download)), Shared(ForManifest(upload)), upload.text,
                        patch && can_take(patch) ? Shared(*patch) : nullptr, falls_back};
  }

  SharedSpec download;
  SharedSpec upload;
  std::string whole_upload_text;
  SharedSpec patch;
  bool falls_back;
};

}  // namespace

JobCodecs EvaluationCodecs(std::span<const TensorSlot> tensors, JobCodecs codecs) {
  std::set<uint32_t> of_uploaded_tensors;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].IsUploaded()) of_uploaded_tensors.insert(codecs.index_of[i]);
  }
  for (const uint32_t index : of_uploaded_tensors) {
    CodecList download = std::move(codecs.distinct[index].download);
    std::erase_if(download, [](const CodecSpec& spec) { return !spec.info.lossless; });
    download.push_back(NoCompression());
    codecs.distinct[index] = {std::move(download), {NoCompression()}};
  }
  return codecs;
}

Negotiator::Negotiator(const JobRecord& job, JobCodecs codecs, EncodedModel& frozen)
    : job_(job), codecs_(std::move(codecs)), frozen_(frozen) {
  for (const CodecChoices& choices : codecs_.distinct) {
    for (const CodecSpec& spec : choices.download) ids_in_use_.insert(spec.info.id);
    for (const CodecSpec& spec : choices.upload) ids_in_use_.insert(spec.info.id);
    if (choices.patch) ids_in_use_.insert(choices.patch->info.id);
    if (choices.fallback_patch) ids_in_use_.insert(choices.fallback_patch->info.id);
  }
}

Result<Capabilities> Negotiator::RelevantPart(ByteView capability_list) const {
  ASSIGN_OR_RETURN(Capabilities capabilities, Capabilities::Parse(capability_list));
  capabilities.trains = capabilities.evaluates = true;
  // What the job does not use is left out of the key, so clients cannot grow the cache at will.
  const auto is_unused = [this](CodecId id) { return !ids_in_use_.contains(id); };
  std::erase_if(capabilities.download, is_unused);
  std::erase_if(capabilities.upload, is_unused);
  std::erase_if(capabilities.features,
                [](const std::string& name) { return name != kPatchesFeature; });
  return capabilities;
}

std::shared_ptr<const Terms> Negotiator::Find(const std::string& key) {
  const MutexLock lock(mutex_);
  const auto found = terms_.find(key);
  return found != terms_.end() ? found->second : nullptr;
}

bool Negotiator::IsQuick(ByteView capability_list) {
  const Result<Capabilities> capabilities = RelevantPart(capability_list);
  return !capabilities.ok() || Find(capabilities->Serialize()) != nullptr;
}

Result<std::shared_ptr<const Terms>> Negotiator::TermsFor(ByteView capability_list) {
  ASSIGN_OR_RETURN(const Capabilities capabilities, RelevantPart(capability_list));
  const std::string key = capabilities.Serialize();
  if (std::shared_ptr<const Terms> known = Find(key)) return known;
  ASSIGN_OR_RETURN(Terms terms, Agree(capabilities));
  const MutexLock lock(mutex_);
  return terms_.try_emplace(key, std::make_shared<const Terms>(std::move(terms))).first->second;
}

Result<Terms> Negotiator::Agree(const Capabilities& capabilities) const {
  Terms terms;
  terms.manifest.reserve(job_.tensors.size());
  std::vector<std::optional<AgreedCodecs>> agreed(codecs_.distinct.size());
  for (uint32_t position = 0; position < job_.tensors.size(); ++position) {
    const TensorSlot& slot = job_.tensors[position];
    std::optional<AgreedCodecs>& codecs = agreed[codecs_.index_of[position]];
    if (!codecs) {
      ASSIGN_OR_RETURN(codecs, AgreedCodecs::Of(codecs_[position], capabilities, slot.name));
    }
    terms.manifest.push_back({slot, codecs->download, codecs->upload, 0, 0, codecs->patch});
    terms.first_model.Add(terms.manifest.back(), job_.initial_hashes[position]);
    terms.takes_fallback_patches |= codecs->falls_back;
    terms.has_low_rank |=
        IsLowRank(*codecs->upload) || (codecs->patch && IsLowRank(*codecs->patch));
    if (codecs->whole_upload_text != codecs->upload->text)
      terms.upload_specs[codecs->whole_upload_text].push_back(position);
  }
  ASSIGN_OR_RETURN(terms.frozen_records, frozen_.Records(terms.manifest));
  for (size_t i = 0; i < terms.manifest.size(); ++i) {
    ManifestEntry& entry = terms.manifest[i];
    if (entry.role != Role::kFrozen) continue;
    entry.content_id = Hash64(entry.type.ToString() + entry.download->text, job_.initial_hashes[i]);
    entry.download_bytes = terms.frozen_records[i].bytes.size();
  }
  terms.manifest_bytes = SerializeManifest(terms.manifest);
  terms.manifest_id = Hash64(terms.manifest_bytes, job_.id);
  return terms;
}

}  // namespace fedpress
