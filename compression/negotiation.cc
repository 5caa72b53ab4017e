#include "compression/negotiation.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/text.h"
#include "schema/capabilities_generated.h"

namespace fedpress {
namespace {

constexpr size_t kMaxCapabilityBytes = 16384;

// A bit for each download codec and each upload codec, and two bytes of flags. No FlatBuffer is so
// short.
constexpr size_t kAbbreviatedBytes = 6;
constexpr CodecId kAbbreviatedIds = 16;
constexpr std::array kAbbreviatedFeatures = {kPatchesFeature,     kSecureAggregationFeature,
                                             kClientNoiseFeature, kFirstModelFeature,
                                             kSecureSumsFeature,  kDistributedNoiseFeature};
constexpr size_t kTrainsBit = 32;
constexpr size_t kEvaluatesBit = 33;
constexpr size_t kFirstFeatureBit = 34;
constexpr size_t kMarkBit = 47;

std::optional<Capabilities> Expand(ByteView bytes) {
  if (bytes.size() != kAbbreviatedBytes) return std::nullopt;
  uint64_t word = 0;
  Copy(bytes, MutableBytesOf(word));
  const std::bitset<64> bits(word);
  if (!bits[kMarkBit]) return std::nullopt;
  Capabilities able{.trains = bits[kTrainsBit], .evaluates = bits[kEvaluatesBit]};
  for (CodecId id = 0; id < kAbbreviatedIds; ++id) {
    if (bits[id]) able.download.insert(id);
    if (bits[kAbbreviatedIds + id]) able.upload.insert(id);
  }
  for (size_t i = 0; i < kAbbreviatedFeatures.size(); ++i) {
    if (bits[kFirstFeatureBit + i]) able.features.insert(kAbbreviatedFeatures[i]);
  }
  return able;
}

template <typename Enum>
std::set<CodecId> ToSet(const flatbuffers::Vector<Enum>* list) {
  std::set<CodecId> ids;
  for (uint32_t i = 0; list != nullptr && i < list->size(); ++i) {
    ids.insert(static_cast<CodecId>(list->Get(i)));
  }
  return ids;
}

std::vector<schema::CompressType> ToList(const std::set<CodecId>& ids) {
  std::vector<schema::CompressType> list;
  list.reserve(ids.size());
  for (const CodecId id : ids) list.push_back(static_cast<schema::CompressType>(id));
  return list;
}

}  // namespace

Capabilities Capabilities::Full(const CodecRegistry& registry) {
  Capabilities all{.features = {kPatchesFeature, kSecureAggregationFeature, kClientNoiseFeature,
                                kSecureSumsFeature, kDistributedNoiseFeature}};
  for (const CodecInfo& info : registry.List()) all.download.insert(info.id);
  all.upload = all.download;
  return all;
}

Result<Capabilities> Capabilities::Parse(ByteView bytes) {
  if (bytes.empty()) return Capabilities{};
  if (std::optional<Capabilities> expanded = Expand(bytes)) return *std::move(expanded);
  if (bytes.size() > kMaxCapabilityBytes) {
    return InvalidArgument("a capability list may have {} bytes, got {}", kMaxCapabilityBytes,
                           bytes.size());
  }
  const auto* list = VerifiedRoot<schema::Capabilities>(bytes);
  if (list == nullptr) return InvalidArgument("the capability list is not a valid FlatBuffer");
  Capabilities parsed{.download = ToSet(list->download_compress_types()),
                      .upload = ToSet(list->upload_compress_types())};
  if (list->task_kinds() != nullptr) {
    const std::set<uint16_t> kinds = ToSet(list->task_kinds());
    parsed.trains = kinds.contains(static_cast<uint16_t>(schema::TaskKind::TRAIN));
    parsed.evaluates = kinds.contains(static_cast<uint16_t>(schema::TaskKind::EVALUATE));
  }
  if (list->features() != nullptr) {
    for (const flatbuffers::String* feature : *list->features()) {
      parsed.features.insert(feature->str());
    }
  }
  return parsed;
}

std::string Capabilities::Serialize() const {
  flatbuffers::FlatBufferBuilder builder;
  const auto downloads = builder.CreateVector(ToList(download));
  const auto uploads = builder.CreateVector(ToList(upload));
  std::vector<schema::TaskKind> taken;
  if (trains) taken.push_back(schema::TaskKind::TRAIN);
  if (evaluates) taken.push_back(schema::TaskKind::EVALUATE);
  const auto kinds = builder.CreateVector(taken);
  const auto names =
      builder.CreateVectorOfStrings(std::vector<std::string>(features.begin(), features.end()));
  builder.Finish(schema::CreateCapabilities(builder, downloads, uploads, kinds, names));
  return std::string(AsText(FinishedBytes(builder)));
}

std::string Capabilities::Abbreviate() const {
  std::bitset<64> bits;
  bits.set(kMarkBit).set(kTrainsBit, trains).set(kEvaluatesBit, evaluates);
  for (const auto& [ids, first_bit] : {std::pair{&download, 0}, {&upload, kAbbreviatedIds}}) {
    if (!ids->empty() && *ids->rbegin() >= kAbbreviatedIds) return "";
    for (const CodecId id : *ids) bits.set(first_bit + id);
  }
  for (size_t i = 0; i < kAbbreviatedFeatures.size(); ++i)
    bits.set(kFirstFeatureBit + i, features.contains(kAbbreviatedFeatures[i]));
  return std::string(AsText(BytesOf(bits.to_ullong()).first(kAbbreviatedBytes)));
}

Result<CodecSpec> Negotiate(std::span<const CodecSpec> preferred,
                            const std::set<CodecId>& offered) {
  std::vector<std::string> wanted;
  for (const CodecSpec& spec : preferred) {
    const auto id = static_cast<schema::CompressType>(spec.info.id);
    if (id == schema::CompressType::NO_COMPRESS || offered.contains(spec.info.id)) return spec;
    wanted.push_back(spec.info.name);
  }
  return FailedPrecondition("the client has none of the codecs that the job wants: {}",
                            Joined(wanted));
}

}  // namespace fedpress
