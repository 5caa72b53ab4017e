#include "server/monitor/layer_report.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "compression/chunking.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostLayersListed = 500;
constexpr uint32_t kChunksSampled = 4;

// Squared error over squared norm. `approximate(index, values)` writes what clients have of the
// chunk with that index, as doubles.
Result<double> RelativeError(const TensorView& exact, const auto& approximate) {
  const uint32_t chunks = ChunkCount(exact.type);
  const uint32_t samples = std::min(chunks, kChunksSampled);
  double error = 0;
  double norm = 0;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const auto index = static_cast<uint32_t>(sample * chunks / samples);
    const Chunk chunk = ChunkAt(exact.type, index);
    std::vector<double> wanted(chunk.count);
    std::vector<double> got(chunk.count);
    Convert(chunk.dtype, Slice(exact.bytes, chunk.dtype, chunk), DType::kF64,
            std::as_writable_bytes(std::span(wanted)));
    RETURN_IF_ERROR(approximate(index, std::as_writable_bytes(std::span(got))));
    for (size_t i = 0; i < chunk.count; ++i) {
      error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      norm += wanted[i] * wanted[i];
    }
  }
  return error == 0 ? 0 : error / norm;
}

Result<Json> ReportDownload(const ManifestEntry& entry, ByteView records, const TensorView& exact) {
  ByteView first = records;
  const bool fell_back =
      !first.empty() && TakeTrustedRecord(first).codec != entry.download->info.id;
  const CodecSpec& spec = fell_back ? NoCompression() : *entry.download;
  Json report = {{"codec", spec.text}, {"bytes", records.size()}, {"error", 0.0}};
  if (!IsFloating(entry.type.dtype()) || (spec.info.lossless && entry.role != Role::kTrainable))
    return report;
  const auto decode = [&](uint32_t index, MutableBytes values) {
    uint64_t skipped = index;
    ByteView rest = SkipRecords(records, skipped);
    return DecodeChunk(*spec.codec, CodedChunkAt(entry.type, index, spec.info),
                       TakeTrustedRecord(rest).payload, DType::kF64, values);
  };
  ASSIGN_OR_RETURN(report["error"], RelativeError(exact, decode));
  return report;
}

Result<Json> ReportPatch(const ManifestEntry& entry, size_t position, const Edition& edition,
                         const TensorView& exact) {
  Json report = {{"codec", entry.patch->text}};
  if (edition.patches.empty()) return report;
  report["bytes"] = edition.patches.back()->records[position].bytes.size();
  const auto read = [&](uint32_t index, MutableBytes values) {
    const Chunk chunk = ChunkAt(exact.type, index);
    Convert(chunk.dtype, Slice(edition.values.At(entry.name).bytes, chunk.dtype, chunk),
            DType::kF64, values);
    return Status();
  };
  ASSIGN_OR_RETURN(report["error"], RelativeError(exact, read));
  return report;
}

}  // namespace

Result<Json> ReportLayers(const CodecUsage::Entry& usage, ServedModel& served,
                          const ModelView& fixed, bool is_secure) {
  const Manifest& manifest = usage.terms->manifest;
  std::vector<size_t> positions(manifest.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, std::greater(),
                           [&](size_t position) { return manifest[position].type.bytes(); });
  positions.resize(std::min(positions.size(), kMostLayersListed));
  std::ranges::sort(positions);

  ASSIGN_OR_RETURN(const ServedModel::Records records, served.WholeTensors(*usage.terms));
  Json layers = Json::array();
  for (const size_t position : positions) {
    const ManifestEntry& entry = manifest[position];
    Json& layer = layers.emplace_back(Json{{"name", entry.name},
                                           {"type", entry.type.ToString()},
                                           {"role", NameOf(entry.role)},
                                           {"bytes", entry.type.bytes()},
                                           {"download", nullptr},
                                           {"patch", nullptr},
                                           {"upload", nullptr}});
    if (entry.role == Role::kFrozen) {
      ASSIGN_OR_RETURN(layer["download"],
                       ReportDownload(entry, usage.terms->frozen_records[position].bytes,
                                      fixed.tensors.at(entry.name)));
    }
    if (!entry.IsUploaded()) continue;
    const TensorView exact{entry.MasterType(), served.master().At(entry.name).bytes};
    ASSIGN_OR_RETURN(layer["download"], ReportDownload(entry, records->at(position).bytes, exact));
    if (entry.patch) {
      ASSIGN_OR_RETURN(layer["patch"], ReportPatch(entry, position, served.edition(), exact));
    }
    layer["upload"]["codec"] = is_secure ? "masked" : entry.upload->text;
    if (!usage.upload_bytes.empty()) layer["upload"]["bytes"] = usage.upload_bytes[position];
  }
  return layers;
}

}  // namespace fedpress
