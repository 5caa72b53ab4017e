#include "server/aggregation/external_rule.h"

#include <filesystem>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

bool IsForRule(const TensorSlot& slot) {
  return slot.role == Role::kTrainable || slot.role == Role::kPayload;
}

std::map<std::string, TensorType> TypesForRule(std::span<const TensorSlot> tensors) {
  std::map<std::string, TensorType> types;
  for (const TensorSlot& slot : tensors) {
    if (IsForRule(slot)) types.emplace(slot.name, slot.MasterType());
  }
  return types;
}

Status WriteUpdate(const Member& member, const FoldInput& input, const std::vector<Piece>& pieces,
                   const Path& path) {
  ASSIGN_OR_RETURN(ModelWriter writer, ModelWriter::Create(path, TypesForRule(input.tensors)));
  Buffer memory;
  for (const Piece& piece : pieces) {
    if (!IsForRule(piece.slot())) continue;
    const Chunk chunk = piece.chunk();
    const DType dtype = IsFloating(chunk.dtype) ? DType::kF64 : chunk.dtype;
    RETURN_IF_ERROR(piece.Read(member, dtype, memory.Reset(chunk.count * SizeOf(dtype))));
    if (dtype == DType::kF64) {
      for (double& value : AsMutable<double>(memory.bytes())) value *= member.scale;
    }
    RETURN_IF_ERROR(writer.Write(piece.slot().name, chunk.first, dtype, memory.bytes()));
  }
  return writer.draft().Rename();
}

Status WriteInputs(const FoldInput& input, uint32_t round, const Path& folder, ThreadPool& pool) {
  const std::map<std::string, TensorType> types = TypesForRule(input.tensors);
  ASSIGN_OR_RETURN(ModelWriter model, ModelWriter::Create(folder / "model.safetensors", types));
  for (const auto& [name, type] : types)
    RETURN_IF_ERROR(model.Write(name, input.master.tensors.at(name)));
  RETURN_IF_ERROR(model.draft().Rename());

  RETURN_IF_ERROR(MakeDirectories(folder / "state"));
  for (const auto& [name, contents] : input.state.tensors) {
    const Path path = folder / "state" / name;
    RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
    RETURN_IF_ERROR(WriteFile(path, AsText(contents.bytes)));
  }

  const std::vector<Member>& members = input.cohort.members();
  const auto file_of = [](size_t i) { return fmt::format("update-{}.safetensors", i); };
  nlohmann::ordered_json facts = {{"round", round}};
  for (size_t i = 0; i < members.size(); ++i) {
    const Participant& from = members[i].update->participant();
    facts["updates"].push_back({{"file", file_of(i)},
                                {"client", from.name},
                                {"weight", members[i].weight},
                                {"examples", from.report.examples},
                                {"metrics", from.report.metrics}});
  }
  RETURN_IF_ERROR(WriteFile(folder / "round.json", facts.dump(1)));
  const std::vector<Piece> pieces = Piece::Split(input.cohort, input.tensors);
  return pool.ParallelFor(members.size(), [&](size_t i) {
    return WriteUpdate(members[i], input, pieces, folder / file_of(i));
  });
}

Result<MappedModel> ReadNextModel(const Path& path, std::span<const TensorSlot> tensors) {
  ASSIGN_OR_RETURN(MappedModel model, MapModel(path));
  const std::map<std::string, TensorType> types = TypesForRule(tensors);
  for (const auto& [name, tensor] : model.tensors) {
    if (!types.contains(name))
      return InvalidArgument("the job has no trainable tensor {}", Quoted(name));
  }
  for (const TensorSlot& slot : tensors) {
    if (!IsForRule(slot)) continue;
    const auto found = model.tensors.find(slot.name);
    if (found == model.tensors.end())
      return InvalidArgument("tensor {} is missing", Quoted(slot.name));
    const auto& [type, bytes] = found->second;
    const bool converts = IsFloating(type.dtype()) && slot.role == Role::kTrainable &&
                          type.shape() == slot.type.shape();
    if (type != slot.type && !converts) {
      return InvalidArgument("tensor {}: expected {}, got {}", Quoted(slot.name),
                             slot.MasterType().ToString(), type.ToString());
    }
    RETURN_IF_ERROR(Within(CheckFinite(type.dtype(), bytes, slot.type.dtype()), "tensor {}",
                           Quoted(slot.name)));
  }
  return model;
}

Result<MappedModel> ReadState(const Path& folder) {
  MappedModel state;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (is_directory(entry->symlink_status())) continue;
    ASSIGN_OR_RETURN(const File file, File::Open(entry->path()));
    ASSIGN_OR_RETURN(const Mapping contents, file.Map());
    state.mappings.push_back(contents);
    state.tensors.emplace(
        entry->path().lexically_relative(folder),
        TensorView{*TensorType::Of(DType::kU8, {std::ssize(contents.bytes)}), contents.bytes});
  }
  if (error) return IoError("cannot list {}: {}", folder.string(), error.message());
  return state;
}

}  // namespace

// The result's mappings stay valid after the scratch folder is deleted.
Result<ExternalResult> RunExternalRule(const ExternalRule& rule, const FoldInput& input,
                                       uint32_t round, const Path& scratch_parent,
                                       ThreadPool& pool) {
  ASSIGN_OR_RETURN(const ScratchFolder folder, ScratchFolder::Create(scratch_parent));
  RETURN_IF_ERROR(WriteInputs(input, round, folder.path(), pool));
  RETURN_IF_ERROR(Within(rule.run(folder.path()), "{}", rule.name));
  const Result<MappedModel> next = ReadNextModel(folder.path() / "next.safetensors", input.tensors);
  if (!next.ok())
    return Unavailable("{} must {}: {}", rule.name, rule.duty, next.status().message());
  const Result<MappedModel> state = ReadState(folder.path() / "state");
  if (!state.ok()) return Unavailable("{}'s state: {}", rule.name, state.status().message());
  for (const auto& [name, file] : state->tensors) {
    if (SafetensorsLayout::Of({{name, file.type}}, {}).ok()) continue;
    return Unavailable("{}'s state cannot have a file named {}", rule.name, Quoted(name));
  }
  return ExternalResult{*next, *state};
}

}  // namespace fedpress
