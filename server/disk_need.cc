#include "server/disk_need.h"

#include <algorithm>
#include <filesystem>

#include <spdlog/logger.h>

#include "core/text.h"

namespace fedpress {
namespace {

uint64_t BytesIn(const Path& folder) {
  std::error_code error;
  uint64_t bytes = 0;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->is_regular_file(error)) bytes += entry->file_size(error);
  }
  return bytes;
}

}  // namespace

void ReportDiskNeed(const JobConfig& config, const JobTensors& tensors, spdlog::logger& log) {
  constexpr double kRecordBytes = 4096;
  constexpr double kBytesPerParticipant = 400;
  double master = 0;
  double fixed = 0;
  double patched = 0;
  for (size_t i = 0; i < tensors.slots.size(); ++i) {
    const auto bytes = static_cast<double>(tensors.slots[i].MasterType().bytes());
    (tensors.slots[i].IsUploaded() ? master : fixed) += bytes;
    if (tensors.codecs[i].patch) patched += bytes;
  }
  const auto clients = static_cast<double>(config.round_rules.clients_per_round);
  const size_t kept = config.keep_checkpoints == 0
                          ? config.rounds
                          : std::min<size_t>(config.keep_checkpoints, config.rounds);
  // The first and the next checkpoint; two references and their chain; an encoded download.
  const auto copies = static_cast<double>(1 + config.aggregation.strategy->StateArrays().size());
  const double checkpoints =
      static_cast<double>(kept + 2) * copies * master + fixed + 3 * patched + (master + fixed);
  const double updates = (config.aggregation.external ? 2 * clients + 2 : clients) * master;
  const double history = config.rounds * (kRecordBytes + clients * kBytesPerParticipant);

  std::error_code error;
  const uint64_t room =
      std::filesystem::space(config.state_dir, error).available + BytesIn(config.state_dir);
  const auto text = [](double bytes) {
    return HumanBytes(static_cast<uint64_t>(std::min(bytes, 0x1p63)));
  };
  const double need = checkpoints + updates + history;
  log.log(error || need <= static_cast<double>(room) ? spdlog::level::info : spdlog::level::warn,
          "the job needs up to {} of disk, and has {}: {} for models, {} for one round's updates "
          "if none is compressed, {} for the history",
          text(need), HumanBytes(room), text(checkpoints), text(updates), text(history));
}

}  // namespace fedpress
