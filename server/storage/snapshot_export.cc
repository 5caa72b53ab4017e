// How a stored round becomes a model file for users.

#include <map>
#include <utility>

#include <fmt/format.h>

#include "core/errors.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

// The first model's metadata, without the notes of an earlier job's export. The privacy account is
// the newest, since the choice of which round to export may depend on later rounds.
Metadata NotesOnExport(const JobRecord& job, const Commit& head) {
  Metadata notes = job.metadata;
  std::erase_if(notes, [](const auto& note) {
    return note.first.starts_with(kLocalNotePrefix) || note.first.starts_with(kPrivacyNotePrefix) ||
           note.first == kTrainableOnlyNote;
  });
  if (!head.privacy) return notes;
  notes[kPrivacyNotePrefix + std::string("epsilon")] = fmt::format("{}", head.privacy->epsilon);
  notes[kPrivacyNotePrefix + std::string("delta")] = fmt::format("{}", head.privacy->delta);
  return notes;
}

}  // namespace

Status Snapshot::Export(uint32_t round, const Path& output, bool only_trained,
                        const Metadata& notes) const {
  ASSIGN_OR_RETURN(const Commit commit, FindKeptRound(round));
  ASSIGN_OR_RETURN(const MappedModel master, ReadModel(commit.master));
  ASSIGN_OR_RETURN(const MappedModel fixed, only_trained ? MappedModel() : ReadModel(job.fixed));

  std::map<std::string, TensorType> types;
  std::map<std::string, const TensorView*> sources;
  Metadata metadata = NotesOnExport(job, head);
  metadata.insert(notes.begin(), notes.end());
  if (only_trained) metadata[kTrainableOnlyNote] = "true";
  for (const TensorSlot& slot : job.tensors) {
    for (const std::string& name : slot.Names()) {
      if (only_trained && !slot.IsUploaded()) {
        metadata.erase(kRoleNotePrefix + name);
        metadata.erase(kTieNotePrefix + name);
        continue;
      }
      if (slot.role == Role::kLocal) metadata[kLocalNotePrefix + name] = "true";
      if (slot.role == Role::kSum || slot.role == Role::kPayload)
        metadata[kRoleNotePrefix + name] = NameOf(slot.role);
      types.emplace(name, slot.type);
      sources[name] = &(slot.IsUploaded() ? master : fixed).tensors.at(slot.name);
    }
  }
  ASSIGN_OR_RETURN(ModelWriter writer, ModelWriter::Create(output, std::move(types), metadata));
  for (const auto& [name, source] : sources) RETURN_IF_ERROR(writer.Write(name, *source));
  RETURN_IF_ERROR(master.checksums.Check());
  RETURN_IF_ERROR(fixed.checksums.Check());
  return writer.draft().Publish();
}

}  // namespace fedpress
