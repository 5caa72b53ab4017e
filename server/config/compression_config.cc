#include "server/config/compression_config.h"

#include "core/errors.h"
#include "core/tensor_type.h"
#include "core/text.h"

namespace fedpress {
namespace {

enum class Direction : uint8_t { kDownload, kUpload, kPatch };

Result<CodecSpec> ParseJobCodec(const std::string& text, Direction direction,
                                const CodecRegistry& registry) {
  ASSIGN_OR_RETURN(CodecSpec spec, ParseCodecSpec(text, registry));
  if (!spec.traits.unfit_for_training.empty()) {
    return InvalidArgument("codec {}: {}", Quoted(text), spec.traits.unfit_for_training);
  }
  if (spec.traits.updates_only && direction == Direction::kDownload) {
    return InvalidArgument("codec {} suits only updates: it leaves out too much to carry a model",
                           Quoted(text));
  }
  if (spec.traits.unbiased && direction == Direction::kPatch) {
    return InvalidArgument(
        "codec {} rounds at random, which only adds noise to patches: each makes up for the last",
        Quoted(text));
  }
  return spec;
}

std::optional<CodecList> ReadCodecs(TomlReader& table, Direction direction,
                                    const CodecRegistry& registry) {
  const std::string key = direction == Direction::kDownload ? "download" : "upload";
  const auto texts = table.TextList(key);
  if (!texts) return std::nullopt;
  CodecList list;
  for (const std::string& text : *texts) {
    if (auto spec = table.Check(key, ParseJobCodec(text, direction, registry))) {
      list.push_back(*std::move(spec));
    }
  }
  return list;
}

std::optional<CodecList> ReadPatchCodec(TomlReader& table, const CodecRegistry& registry) {
  const std::optional<std::string> text = table.Text("patch");
  if (!text) return std::nullopt;
  if (Trimmed(*text).empty()) return CodecList{};
  const auto spec = table.Check("patch", ParseJobCodec(*text, Direction::kPatch, registry));
  return spec ? CodecList{*spec} : CodecList{};
}

std::optional<uint64_t> ReadMinElements(TomlReader& table) {
  return table.Integer("min_elements", 0, kMaxElements);
}

}  // namespace

void ReadCompression(TomlReader& table, JobConfig& config) {
  for (const std::string& plugin : table.TextList("plugins").value_or(std::vector<std::string>{})) {
    config.plugins.push_back(table.PathFrom("plugins", plugin, config.folder));
    const Status loaded = config.registry.Load(config.plugins.back());
    if (!loaded.ok()) table.Fail("plugins", loaded.message());
  }
  const auto or_none = [&](const char* spec) {
    return CodecList{*ParseCodecSpec(spec, config.registry), NoCompression()};
  };
  config.download = ReadCodecs(table, Direction::kDownload, config.registry)
                        .value_or(or_none(kDefaultDownloadSpec));
  const std::optional<CodecList> upload = ReadCodecs(table, Direction::kUpload, config.registry);
  const std::optional<CodecList> patch = ReadPatchCodec(table, config.registry);
  config.upload = upload.value_or(or_none(kDefaultUploadSpec));
  config.patch = patch.value_or(CodecList{});
  config.budget_bits = table.Number("budget_bits", "[0.01, 8]");
  config.where["compression.budget_bits"] = table.Where("budget_bits");
  if (config.budget_bits && (upload || patch)) {
    table.Fail(upload ? "upload" : "patch",
               "compression.budget_bits chooses this codec; remove one of the two, or name the "
               "codec in a [[layer]] rule");
  }
  config.min_elements = ReadMinElements(table).value_or(1024);
}

void ReadLayer(TomlReader& table, JobConfig& config) {
  const std::optional<std::string> match = table.Text("match");
  if (!match) table.Fail("match", R"(required, as in match = "backbone.*")");
  LayerRule rule{.match = match.value_or(""),
                 .download = ReadCodecs(table, Direction::kDownload, config.registry),
                 .upload = ReadCodecs(table, Direction::kUpload, config.registry),
                 .min_elements = ReadMinElements(table),
                 .patch = ReadPatchCodec(table, config.registry),
                 .same_as = table.Text("same_as"),
                 .where = table.Where("match")};
  if (const auto role = table.Text("role")) rule.role = table.Check("role", ParseRole(*role));

  const auto refuse_unused = [&](const std::string& key, const std::optional<CodecList>& list,
                                 bool travels) {
    if (!list) return;
    if (!travels) table.Fail(key, fmt::format("a {} tensor has no {}", NameOf(*rule.role), key));
    for (const CodecSpec& spec : *list) {
      if (rule.role && IsUploaded(*rule.role) && rule.role != Role::kTrainable &&
          !spec.info.lossless) {
        table.Fail(key, fmt::format("{}s travel lossless, and \"{}\" is not", NameOf(*rule.role),
                                    spec.text));
      }
    }
  };
  refuse_unused("download", rule.download, rule.role != Role::kLocal);
  refuse_unused("upload", rule.upload, rule.role != Role::kLocal && rule.role != Role::kFrozen);
  if (rule.patch && rule.role.value_or(Role::kTrainable) != Role::kTrainable)
    table.Fail("patch", "only trainable tensors are patched");
  if (rule.same_as &&
      (rule.role || rule.download || rule.upload || rule.patch || rule.min_elements)) {
    table.Fail("same_as", "a tied name takes its role and codecs from the tensor that it names");
  }
  config.layers.push_back(std::move(rule));
}

}  // namespace fedpress
