#include "server/config/job_codecs.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "compression/codecs/low_rank.h"
#include "core/text.h"
#include "server/config/budget.h"

namespace fedpress {
namespace {

// `may_lose` says whether the tensor's dtype and size allow a lossy codec.
CodecChoices ChooseCodecs(const TensorSlot& slot, bool may_lose, const LayerRule& rule,
                          const JobConfig& config) {
  const CodecSpec& none = NoCompression();
  const auto narrowed = [&](CodecList list, bool lossy) {
    if (lossy && may_lose) return list;
    std::erase_if(list, [](const CodecSpec& spec) { return !spec.info.lossless; });
    list.push_back(none);
    return list;
  };
  const bool trainable = slot.role == Role::kTrainable;
  const bool frozen_by_choice = slot.role == Role::kFrozen && rule.download.has_value();
  if (slot.role == Role::kPayload) {  // Most of it may be the zeros after its bytes.
    const CodecList packed = {*ParseCodecSpec("zstd", config.registry), none};
    return {narrowed(rule.download.value_or(packed), false),
            narrowed(rule.upload.value_or(packed), false)};
  }
  CodecChoices choices{{none}, {none}};
  if (slot.role != Role::kLocal) {
    choices.download =
        narrowed(rule.download.value_or(config.download), trainable || frozen_by_choice);
  }
  if (slot.IsUploaded() && !config.privacy.secure)
    choices.upload = narrowed(rule.upload.value_or(config.upload), trainable);
  // A rule that names download codecs wants those, unless it names a patch codec too.
  const CodecList patch = rule.patch.value_or(rule.download ? CodecList{} : config.patch);
  if (trainable && may_lose && !patch.empty()) choices.patch = patch[0];
  return choices;
}

// Gives the budget's codecs to every trainable tensor, however small, unless its rule names others.
void ApplyBudget(const JobConfig& config, const std::vector<TensorSlot>& slots,
                 const std::vector<const LayerRule*>& rules, JobCodecs& codecs) {
  MessageBudget upload(config.budget_bits.value());
  MessageBudget patch = upload;
  std::set<uint32_t> uploaded;
  std::set<uint32_t> patched;
  const LayerRule no_rule;
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorSlot& slot = slots[i];
    const LayerRule& rule = rules[i] != nullptr ? *rules[i] : no_rule;
    if (slot.role == Role::kBuffer || slot.role == Role::kSum) {
      upload.AddLossless(slot);
      patch.AddLossless(slot);
    }
    if (slot.role != Role::kTrainable || slot.type.elements() < rule.min_elements.value_or(0))
      continue;
    if (!rule.upload && !config.privacy.secure) {
      upload.AddCoded(slot);
      uploaded.insert(codecs.index_of[i]);
    }
    if (!rule.patch && !rule.download) {
      patch.AddCoded(slot);
      patched.insert(codecs.index_of[i]);
    }
  }
  const CodecRegistry& registry = config.registry;
  for (const uint32_t index : uploaded) {
    CodecList& list = codecs.distinct[index].upload;
    list.insert(list.begin(), {upload.Spec(registry), upload.ReleasedSpec(registry)});
  }
  for (const uint32_t index : patched) {
    codecs.distinct[index].patch = patch.Spec(registry);
    codecs.distinct[index].fallback_patch = patch.ReleasedSpec(registry);
  }
  codecs.bytes_over_budget = std::max(upload.Excess(), patch.Excess());
}

}  // namespace

JobCodecs CodecsByRules(const JobConfig& config, const std::vector<TensorSlot>& slots,
                        const std::vector<const LayerRule*>& rules) {
  const LayerRule no_rule;
  JobCodecs codecs;
  std::map<std::tuple<const LayerRule*, Role, bool>, uint32_t> indexes;
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorSlot& slot = slots[i];
    const LayerRule& rule = rules[i] != nullptr ? *rules[i] : no_rule;
    const bool may_lose = IsFloating(slot.type.dtype()) &&
                          slot.type.elements() >= rule.min_elements.value_or(config.min_elements);
    const auto [known, is_new] =
        indexes.try_emplace({&rule, slot.role, may_lose}, static_cast<uint32_t>(indexes.size()));
    if (is_new) codecs.distinct.push_back(ChooseCodecs(slot, may_lose, rule, config));
    codecs.index_of.push_back(known->second);
  }
  if (config.budget_bits) ApplyBudget(config, slots, rules, codecs);
  return codecs;
}

std::vector<std::string> WarningsOnBudget(const JobConfig& config, const JobCodecs& codecs) {
  std::vector<std::string> warnings;
  const std::string& where = config.where.at("compression.budget_bits");
  if (config.budget_bits && config.privacy.secure)
    warnings.push_back(where +
                       ": masked uploads cannot be compressed, so it holds only for patches");
  if (codecs.bytes_over_budget >= 1) {
    warnings.push_back(fmt::format(
        "{}: a message may be {} over it, since buffers and framing leave too little for the "
        "trainable tensors",
        where, HumanBytes(static_cast<uint64_t>(codecs.bytes_over_budget))));
  }
  if (config.budget_bits && !config.aggregation.strategy->StateArrays().empty()) {
    warnings.push_back(fmt::format(
        "{}: {} repeats each change for some rounds, while the budget holds back its correction, "
        "so training can overshoot and diverge; use fedavg, or little momentum",
        where, config.aggregation.name));
  }
  const EvaluationConfig& evaluation = config.evaluation;
  if (config.budget_bits && evaluation.rules && evaluation.lossless && evaluation.every > 0) {
    warnings.push_back(where +
                       ": each evaluation sends its clients the exact model, and then a whole "
                       "download; with evaluation.lossless = false it stays within the budget");
  }
  const auto found = std::ranges::find_if(codecs.distinct, [](const CodecChoices& choices) {
    return choices.upload.front().traits.updates_only && !IsLowRank(choices.upload.front());
  });
  if (found != codecs.distinct.end()) {
    warnings.push_back(fmt::format(
        "training can overshoot and diverge with uploads in {}, which leave changes waiting; "
        "compression.budget_bits guards against that, and needs fewer bytes",
        found->upload.front().text));
  }
  return warnings;
}

}  // namespace fedpress
