#include "server/config/job_tensors.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "privacy/exact_sums.h"
#include "server/config/job_codecs.h"
#include "server/config/rule_matching.h"
#include "server/storage/records.h"

namespace fedpress {
namespace {

Role DefaultRole(const std::string& name, DType dtype) {
  if (dtype == DType::kOpaque) return Role::kFrozen;
  if (!IsFloating(dtype)) return Role::kBuffer;
  for (const char* ending : {"running_mean", "running_var", "moving_mean", "moving_variance"}) {
    if (name.ends_with(ending)) return Role::kBuffer;
  }
  return Role::kTrainable;
}

// What the model file says of a tensor, as a rule; see kRoleNotePrefix.
Result<LayerRule> NotesOn(const std::string& name, const ModelView& model,
                          const std::string& where) {
  LayerRule notes{.where = fmt::format("{}: the model's note on {}", where, Quoted(name))};
  if (const auto role = model.metadata.find(kRoleNotePrefix + name); role != model.metadata.end()) {
    ASSIGN_OR_RETURN(notes.role, Within(ParseRole(role->second), "{}", notes.where));
  }
  if (const auto tie = model.metadata.find(kTieNotePrefix + name); tie != model.metadata.end()) {
    notes.same_as = tie->second;
  }
  return notes;
}

// What is wrong with a sum or a payload, or "".
std::string_view WhyUnfit(const TensorSlot& slot, const JobConfig& config) {
  if (slot.role == Role::kSum) {
    if (!CanBeSummed(slot.type.dtype())) return "must be I64 or F64";
    if (config.privacy.IsDifferential()) return "is exact, and so outside differential privacy";
  } else if (slot.role == Role::kPayload) {
    if (slot.type.dtype() != DType::kU8 || slot.type.shape().size() != 1 ||
        slot.type.bytes() < sizeof(uint64_t))
      return "must be U8, with one axis of 8 or more; fedpress.Payload makes one";
    if (!config.aggregation.strategy->traits().is_external)
      return R"(needs a rule of your own: an aggregate hook, or strategy = "external")";
  }
  return "";
}

Status CheckRole(const TensorSlot& slot, const LayerRule& rule, const JobConfig& config) {
  const DType dtype = slot.type.dtype();
  if (const std::string_view why = WhyUnfit(slot, config); !why.empty()) {
    return InvalidArgument("{}: tensor {} is {}, and a {} {}", rule.where, Quoted(slot.name),
                           slot.type.ToString(), NameOf(slot.role), why);
  }
  if ((slot.role == Role::kTrainable && !IsFloating(dtype)) ||
      (slot.role == Role::kBuffer && dtype == DType::kOpaque)) {
    return InvalidArgument(
        "{}: tensor {} is {}, which cannot have the role \"{}\"; give it an earlier rule",
        rule.where, Quoted(slot.name), slot.type.ToString(), NameOf(slot.role));
  }
  return {};
}

Status MatchesNoTensor(const LayerRule& rule, std::span<const std::string_view> names) {
  std::string hint = Suggestion(rule.match, std::vector<std::string>(names.begin(), names.end()));
  if (hint.empty() && !names.empty()) hint = "; the model has names like " + Quoted(names[0]);
  return InvalidArgument("{}: {} matches no tensor{}", rule.where, Quoted(rule.match), hint);
}

// A complex parameter, say, would otherwise stay untrained without anybody noticing.
std::vector<std::string> DescribeFrozenByDType(
    const std::map<std::string, std::vector<std::string>>& quoted_names_by_dtype) {
  constexpr size_t kNamesInLine = 100;
  std::vector<std::string> lines;
  for (const auto& [dtype, names] : quoted_names_by_dtype) {
    for (size_t first = 0; first < names.size(); first += kNamesInLine) {
      lines.push_back(fmt::format(
          "fedpress cannot average {} tensors, so these are frozen and will not be trained: {}. To "
          "train one, keep it as {}; if it is a constant, give it role = \"frozen\"",
          dtype,
          Joined(std::span(names).subspan(first, std::min(kNamesInLine, names.size() - first))),
          dtype.starts_with('C') ? "real numbers with a last axis of 2" : "F32, F16 or BF16"));
    }
  }
  return lines;
}

// A list of integers that begins as zeros. BatchNorm's counter is a scalar, and token ids have two
// axes.
bool LooksLikeCounts(const TensorView& tensor) {
  const DType dtype = tensor.type.dtype();
  return (dtype == DType::kI64 || dtype == DType::kI32) && tensor.type.shape().size() == 1 &&
         tensor.type.elements() > 1 &&
         std::ranges::all_of(tensor.bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

Status CheckSecureSums(const JobConfig& config, const std::vector<TensorSlot>& slots) {
  uint64_t values = 0;
  for (const TensorSlot& slot : slots) values += slot.role == Role::kSum ? slot.type.elements() : 0;
  if (!config.privacy.secure || values <= kMostSecureSumValues) return {};
  return InvalidArgument("its sums have {} values, and under secure aggregation they may have {}",
                         values, kMostSecureSumValues);
}

// Tools that save a model often keep only one of two tied names, so a rule may add the other.
bool AddsName(const LayerRule& rule, const ModelView& model) {
  return rule.same_as && !model.tensors.contains(rule.match) &&
         rule.match.find_first_of("*?[") == std::string::npos;
}

Status Tie(const std::string& alias, const LayerRule& rule, const ModelView& model,
           std::vector<TensorSlot>& slots) {
  const auto target = std::ranges::lower_bound(slots, rule.same_as.value(), {}, &TensorSlot::name);
  if (target == slots.end() || target->name != *rule.same_as) {
    return InvalidArgument(
        "{}: same_as must name a tensor of the model that is not itself tied, got {}", rule.where,
        Quoted(*rule.same_as));
  }
  if (rule.role.value_or(target->role) != target->role) {
    return InvalidArgument("{}: tensor {} cannot be {}, since the model ties it to {}, which is {}",
                           rule.where, Quoted(alias), NameOf(*rule.role), Quoted(target->name),
                           NameOf(target->role));
  }
  const TensorView& values = model.tensors.at(target->name);
  if (const auto own = model.tensors.find(alias);
      own != model.tensors.end() &&
      (own->second.type != values.type || AsText(own->second.bytes) != AsText(values.bytes))) {
    return InvalidArgument("{}: tensors {} and {} differ in the model, so they cannot be tied",
                           rule.where, Quoted(alias), Quoted(target->name));
  }
  target->aliases.push_back(alias);
  return {};
}

}  // namespace

bool IsTrainableByDefault(const std::string& name, const ModelView& model) {
  const Result<LayerRule> notes = NotesOn(name, model, "");
  const Role by_name = DefaultRole(name, model.tensors.at(name).type.dtype());
  return notes.ok() && !notes->same_as && notes->role.value_or(by_name) == Role::kTrainable;
}

JobCodecs JobTensors::CodecsFor(const JobConfig& config, const std::vector<TensorSlot>& slots) {
  std::vector<std::string_view> names;
  names.reserve(slots.size());
  for (const TensorSlot& slot : slots) names.push_back(slot.name);
  return CodecsByRules(config, slots, RuleMatches::Of(config.layers, names).first_rule);
}

Result<JobTensors> JobTensors::Resolve(const JobConfig& config, const ModelView& model) {
  std::vector<std::string_view> names;
  names.reserve(model.tensors.size());
  for (const auto& [name, tensor] : model.tensors) names.push_back(name);
  const RuleMatches matches = RuleMatches::Of(config.layers, names);

  std::map<std::string, LayerRule> aliases;
  std::set<const LayerRule*> used;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const LayerRule& rule = config.layers[i];
    if (AddsName(rule, model)) {
      aliases.emplace(rule.match, rule);
      used.insert(&rule);
    } else if (!matches.matches_a_name[i]) {
      return MatchesNoTensor(rule, names);
    }
  }

  const std::string& where = config.where.at("job.model");
  JobTensors tensors;
  tensors.slots.reserve(names.size());
  std::vector<const LayerRule*> rules_of_slots;
  std::map<std::string, std::vector<std::string>> frozen_by_dtype;
  std::vector<std::string> counts;
  auto next_match = matches.first_rule.begin();
  for (const auto& [name, tensor] : model.tensors) {
    const LayerRule* first = *next_match++;
    used.insert(first);
    ASSIGN_OR_RETURN(const LayerRule notes, NotesOn(name, model, where));
    const LayerRule& rule = first != nullptr ? *first : notes;
    if (rule.same_as || notes.same_as) {
      LayerRule& tie = aliases[name] = rule;
      if (!tie.same_as) tie.same_as = notes.same_as;
      continue;
    }

    const TensorSlot slot{
        name, tensor.type,
        rule.role.value_or(notes.role.value_or(DefaultRole(name, tensor.type.dtype())))};
    RETURN_IF_ERROR(CheckRole(slot, rule.role ? rule : notes, config));
    if (const Status finite =
            slot.IsUploaded() ? CheckFinite(slot.type.dtype(), tensor.bytes) : Status();
        !finite.ok()) {
      return InvalidArgument(
          "{}: tensor {}: {}. If it is a constant, such as a mask, give it role = \"frozen\"",
          where, Quoted(name), finite.message());
    }

    if (slot.role == Role::kFrozen && !rule.role && !notes.role)
      frozen_by_dtype[slot.type.dtype_name()].push_back(Quoted(name));
    if (!rule.role && !notes.role && LooksLikeCounts(tensor)) counts.push_back(name);
    tensors.slots.push_back(slot);
    rules_of_slots.push_back(first);
  }
  tensors.warnings = DescribeFrozenByDType(frozen_by_dtype);
  if (!counts.empty()) {
    tensors.warnings.push_back(fmt::format(
        R"(of integer tensors such as {} the job takes the maximum. Give one role = "sum" if it holds counts, or else role = "buffer")",
        Quoted(counts.front())));
  }
  RETURN_IF_ERROR(Within(config.aggregation.strategy->FitModel(tensors.slots), "{}", where));
  RETURN_IF_ERROR(Within(CheckSecureSums(config, tensors.slots), "{}", where));

  for (const auto& [alias, rule] : aliases) {
    RETURN_IF_ERROR(Tie(alias, rule, model, tensors.slots));
  }
  if (std::ranges::none_of(tensors.slots, &TensorSlot::IsUploaded)) {
    return InvalidArgument("{}: the model has no trainable tensor or buffer{}", where,
                           tensors.warnings.empty() ? "" : ": " + tensors.warnings[0]);
  }
  tensors.codecs = CodecsByRules(config, tensors.slots, rules_of_slots);
  const auto is_sparse = [](const CodecChoices& choices) {
    return choices.upload.front().traits.updates_only;
  };
  const bool is_robust = config.aggregation.strategy->traits().is_robust;
  if (is_robust && std::ranges::any_of(tensors.codecs.distinct, is_sparse)) {
    tensors.warnings.push_back(
        config.aggregation.name +
        " drops what few clients send, so with a sparse upload codec it will learn slowly");
  }
  std::ranges::move(WarningsOnBudget(config, tensors.codecs), std::back_inserter(tensors.warnings));
  for (const LayerRule& rule : config.layers) {
    if (used.contains(&rule)) continue;
    tensors.warnings.push_back(
        fmt::format("{}: {} has no effect, since earlier rules take every tensor that it matches",
                    rule.where, Quoted(rule.match)));
  }
  return tensors;
}

}  // namespace fedpress
