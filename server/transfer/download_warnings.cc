#include "server/transfer/download_warnings.h"

#include <algorithm>
#include <map>

#include "compression/chunking.h"
#include "compression/frame.h"
#include "compression/ordinary_values.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/config/job_config.h"

namespace fedpress {
namespace {

constexpr uint32_t kChunksChecked = 4;
constexpr size_t kMostTensorsInLine = 8;
constexpr size_t kMostWarningLines = 20;

std::string AndMore(size_t count) {
  return count == 0 ? "" : fmt::format(", and {}", Counted(count, "more tensor"));
}

// In this function and the next, all the faults have the same codec.
std::string DescribeFailures(const std::vector<DownloadFault>& faults) {
  const DownloadFault& first = faults.front();
  std::vector<std::string> others;
  for (size_t i = 1; i < std::min(faults.size(), kMostTensorsInLine); ++i)
    others.push_back(Quoted(faults[i].entry->name));
  return fmt::format("tensor {} travels uncompressed, since {} failed: {}{}{}{}",
                     Quoted(first.entry->name), first.entry->download->text, first.failure,
                     others.empty() ? "" : "; the same holds for ", Joined(others),
                     AndMore(faults.size() - 1 - others.size()));
}

std::string DescribeHarm(std::vector<DownloadFault> faults) {
  std::ranges::stable_sort(faults, std::greater(), &DownloadFault::error);
  std::vector<std::string> worst;
  for (size_t i = 0; i < std::min(faults.size(), kMostTensorsInLine); ++i)
    worst.push_back(fmt::format("{} ({:.2g})", Quoted(faults[i].entry->name), faults[i].error));
  const std::string& spec = faults.front().entry->download->text;
  return fmt::format(
      "the download codec {} harms {}, with a squared error above {} of the squared values: {}{}. "
      "{} a [[layer]] rule with download = \"none\"",
      spec, Counted(faults.size(), "tensor"), kHarmfulError, Joined(worst),
      AndMore(faults.size() - worst.size()),
      spec == kDefaultDownloadSpec
          ? "Add"
          : fmt::format(R"(Set download = ["{}", "none"] in its place, or add)",
                        kDefaultDownloadSpec));
}

}  // namespace

Result<double> OrdinaryError(const ManifestEntry& entry, SharedModel::Values exact,
                             ByteView records) {
  thread_local Buffer converted;
  thread_local Buffer decoded;
  const uint32_t chunks = ChunkCount(entry.type);
  const uint32_t samples = std::min(chunks, kChunksChecked);
  double error = 0;
  double norm = 0;
  for (uint64_t sample = 0, next = 0; sample < samples; ++sample) {
    const auto index = static_cast<uint32_t>(sample * chunks / samples);
    uint64_t skipped = index - std::exchange(next, index + 1);
    records = SkipRecords(records, skipped);
    const Chunk chunk = CodedChunkAt(entry.type, index, entry.download->info);
    RETURN_IF_ERROR(entry.download->codec->Decode(chunk, TakeTrustedRecord(records).payload,
                                                  decoded.Reset(chunk.decoded_bytes())));
    ByteView source = Slice(exact.bytes, exact.dtype, chunk);
    if (exact.dtype != DType::kF32) {
      Convert(exact.dtype, source, DType::kF32, converted.Reset(chunk.decoded_bytes()));
      source = converted.bytes();
    }
    const std::span<const float> wanted = As<float>(source);
    const std::span<const float> got = As<float>(decoded.bytes());
    for (const size_t i : SampleOrdinaryValues(wanted)) {
      error += (double{got[i]} - wanted[i]) * (double{got[i]} - wanted[i]);
      norm += double{wanted[i]} * wanted[i];
    }
  }
  return error == 0 ? 0 : error / norm;
}

std::vector<std::string> DownloadWarnings::LinesFor(std::span<const DownloadFault> faults) {
  const MutexLock lock(mutex_);
  std::map<std::pair<std::string, bool>, std::vector<DownloadFault>> by_codec_and_failure;
  for (const DownloadFault& fault : faults) {
    const std::string& spec = fault.entry->download->text;
    if (lines_ < kMostWarningLines && reported_.emplace(fault.entry->name, spec).second)
      by_codec_and_failure[{spec, !fault.failure.empty()}].push_back(fault);
  }
  std::vector<std::string> lines;
  for (const auto& [key, alike] : by_codec_and_failure) {
    lines.push_back(key.second ? DescribeFailures(alike) : DescribeHarm(alike));
    if (++lines_ < kMostWarningLines) continue;
    lines.emplace_back("there will be no further warnings about download codecs");
    break;
  }
  return lines;
}

}  // namespace fedpress
