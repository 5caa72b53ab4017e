#include "fedpress/encoded_tensor.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "compression/chunking.h"
#include "compression/codecs/low_rank.h"
#include "compression/frame.h"
#include "compression/manifest.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/thread_pool.h"

namespace fedpress {
namespace {

constexpr uint8_t kFormat = 1;
constexpr std::array<char, 3> kMagic = {'F', 'P', 'T'};

// Followed by a manifest of one tensor, padded to 8 bytes, and the chunk records.
struct Preamble {
  std::array<char, 3> magic;
  uint8_t format;
  uint32_t manifest_bytes;
  uint64_t manifest_hash;
};

Status InParallel(size_t count, size_t threads, const std::function<Status(size_t)>& body) {
  return ThreadPool(std::max<size_t>(std::min(threads, count), 1) - 1).ParallelFor(count, body);
}

void Append(std::vector<std::byte>& bytes, ByteView more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

std::vector<std::byte> MakeHeader(const TensorType& type, const CodecSpec& spec) {
  std::string manifest =
      SerializeManifest({{{"", type, Role::kFrozen}, Shared(spec), Shared(NoCompression())}});
  manifest.resize((manifest.size() + 7) / 8 * 8);
  std::vector<std::byte> header(sizeof(Preamble));
  Put(Preamble{kMagic, kFormat, static_cast<uint32_t>(manifest.size()), Hash64(manifest)}, header);
  Append(header, AsBytes(manifest));
  return header;
}

// Takes the header off `bytes`.
Result<ManifestEntry> TakeHeader(ByteView& bytes, const CodecRegistry& registry) {
  if (bytes.size() < sizeof(Preamble) || Load<Preamble>(bytes).magic != kMagic) {
    return InvalidArgument("these bytes are not an encoded tensor");
  }
  const auto preamble = Load<Preamble>(bytes);
  if (preamble.format != kFormat) {
    return FailedPrecondition(
        "the encoded tensor has format {}, and this fedpress knows only format {}", preamble.format,
        kFormat);
  }
  bytes = bytes.subspan(sizeof(Preamble));
  if (preamble.manifest_bytes > bytes.size() ||
      Hash64(bytes.first(preamble.manifest_bytes)) != preamble.manifest_hash) {
    return DataLoss("the encoded tensor's header is damaged");
  }
  ASSIGN_OR_RETURN(Manifest manifest,
                   ParseManifest(bytes.first(preamble.manifest_bytes), registry));
  if (manifest.size() != 1) return DataLoss("expected one tensor, got {}", manifest.size());
  bytes = bytes.subspan(preamble.manifest_bytes);
  return std::move(manifest[0]);
}

}  // namespace

struct EncodedTensor::Contents {
  struct HeldChunk {
    ByteView record;
    ByteView payload;
  };

  // A chunk's share of a range.
  struct Overlap {
    Chunk chunk;
    ByteView payload;
    size_t in_chunk;  // Where the share starts in the chunk, and in the range.
    size_t in_range;
    size_t count;
  };

  static Result<EncodedTensor> Index(std::vector<std::byte> bytes, const CodecRegistry& registry) {
    ByteView rest = bytes;
    ASSIGN_OR_RETURN(ManifestEntry entry, TakeHeader(rest, registry));
    const size_t header_bytes = bytes.size() - rest.size();
    const auto contents =
        std::make_shared<Contents>(Contents{std::move(bytes), header_bytes, std::move(entry)});
    bool needs_prelude = IsLowRank(*contents->entry.download);
    bool follows_header = false;
    while (!rest.empty()) {
      const ByteView before = rest;
      ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(rest));
      if (std::exchange(follows_header, false) && record.index != 1) contents->chunks.clear();
      if (contents->chunks.empty()) contents->first_chunk = record.index;
      if (record.index != contents->first_chunk + contents->chunks.size() || record.tensor != 0 ||
          record.index >= ChunkCount(contents->entry.type) ||
          record.codec != contents->entry.download->info.id) {
        return DataLoss("chunk {} does not belong here", record.index);
      }
      contents->chunks.push_back({before.first(before.size() - rest.size()), record.payload});
      if (!std::exchange(needs_prelude, false)) continue;
      // Every part needs the chunk with the prelude, so that counts as header too.
      if (record.index != 0) return DataLoss("the encoded tensor lacks its first chunk");
      ASSIGN_OR_RETURN(contents->prelude,
                       Prelude::Of(record.codec, ChunkAt(contents->entry.type, 0), record.payload));
      contents->header_bytes += before.size() - rest.size();
      follows_header = true;
    }
    return EncodedTensor(contents);
  }

  // The held chunks that a range touches.
  Result<std::span<const HeldChunk>> Touched(uint64_t first, uint64_t count) const {
    const uint64_t units = UnitsIn(entry.type);
    const uint64_t begin = first_chunk * kChunkElements;
    const uint64_t end = std::min(units, begin + chunks.size() * kChunkElements);
    if (first < begin || first > end || count > end - first) {
      return InvalidArgument("{} elements from {} are not within those held, {} to {}", count,
                             first, begin, end);
    }
    if (count == 0) return std::span<const HeldChunk>();
    return std::span(chunks).subspan(
        (first - begin) / kChunkElements,
        (first + count - 1) / kChunkElements - first / kChunkElements + 1);
  }

  Status ForEachOverlap(uint64_t first, uint64_t count, size_t threads,
                        const std::function<Status(const Overlap&)>& visit) const {
    ASSIGN_OR_RETURN(const std::span<const HeldChunk> touched, Touched(first, count));
    return InParallel(touched.size(), threads, [&](size_t i) {
      const Chunk chunk = CodedChunkAt(
          entry.type, static_cast<uint32_t>(first / kChunkElements + i), entry.download->info);
      const uint64_t begin = std::max(first, chunk.first);
      const uint64_t end = std::min(first + count, chunk.first + chunk.count);
      return visit({chunk, touched[i].payload, static_cast<size_t>(begin - chunk.first),
                    static_cast<size_t>(begin - first), static_cast<size_t>(end - begin)});
    });
  }

  // The overlap's values in the codec's dtype, valid until this thread's next call.
  Result<ByteView> Decoded(const Overlap& part) const {
    thread_local Buffer values;
    RETURN_IF_ERROR(
        decoder().Decode(part.chunk, part.payload, values.Reset(part.chunk.decoded_bytes())));
    const size_t width = SizeOf(part.chunk.dtype);
    return values.bytes().subspan(part.in_chunk * width, part.count * width);
  }

  const Codec& decoder() const { return prelude.DecoderFor(entry.download->codec.get()); }

  std::vector<std::byte> bytes;
  size_t header_bytes;
  ManifestEntry entry;
  uint64_t first_chunk = 0;
  std::vector<HeldChunk> chunks;
  Prelude prelude;
};

Result<EncodedTensor> EncodedTensor::Encode(const Tensor& tensor, std::string_view spec_text,
                                            const EncodeOptions& options) {
  ASSIGN_OR_RETURN(const CodecSpec spec, ParseCodecSpec(spec_text, options.registry));
  const TensorType& type = tensor.type();
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(spec, {type, type.dtype(), tensor.bytes(), options.seed}));
  std::vector<std::vector<std::byte>> records(encoder.chunk_count());
  RETURN_IF_ERROR(InParallel(records.size(), options.threads, [&](size_t i) -> Status {
    const auto index = static_cast<uint32_t>(i);
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    Append(records[i], SerializeRecord({0, index, spec.info.id, payload}));
    return {};
  }));
  std::vector<std::byte> bytes = MakeHeader(type, spec);
  size_t size = bytes.size();
  for (const auto& record : records) size += record.size();
  bytes.reserve(size);
  for (const auto& record : records) Append(bytes, record);
  return Contents::Index(std::move(bytes), options.registry);
}

Result<EncodedTensor> EncodedTensor::Parse(ByteView bytes, const CodecRegistry& registry) {
  ASSIGN_OR_RETURN(EncodedTensor tensor, ParsePart(bytes, {}, registry));
  const size_t held = tensor.contents_->chunks.size();
  if (held == ChunkCount(tensor.type())) return tensor;
  return DataLoss("the encoded tensor is cut short: expected {} chunks, got {}",
                  ChunkCount(tensor.type()), held);
}

Result<EncodedTensor> EncodedTensor::ParsePart(ByteView header, ByteView chunks,
                                               const CodecRegistry& registry) {
  std::vector<std::byte> bytes(header.begin(), header.end());
  Append(bytes, chunks);
  return Contents::Index(std::move(bytes), registry);
}

const TensorType& EncodedTensor::type() const { return contents_->entry.type; }
const CodecInfo& EncodedTensor::codec() const { return contents_->entry.download->info; }
ByteView EncodedTensor::bytes() const { return contents_->bytes; }
ByteView EncodedTensor::header() const { return bytes().first(contents_->header_bytes); }

Result<ByteView> EncodedTensor::ChunkBytes(uint64_t first, uint64_t count) const {
  ASSIGN_OR_RETURN(const auto touched, contents_->Touched(first, count));
  if (touched.empty()) return ByteView();
  return ByteView(touched.front().record.data(), std::to_address(touched.back().record.end()));
}

Result<Tensor> EncodedTensor::Decode(size_t threads) const {
  // Before the allocation, whose size a part's header alone does not justify.
  RETURN_IF_ERROR(contents_->Touched(0, UnitsIn(type())).status());
  Tensor tensor(type());
  RETURN_IF_ERROR(DecodeInto(0, tensor, threads));
  return tensor;
}

Status EncodedTensor::DecodeInto(uint64_t first, Tensor& out, size_t threads) const {
  const DType dtype = out.type().dtype();
  if (out.type().dtype_name() != type().dtype_name() &&
      !(IsFloating(dtype) && IsFloating(type().dtype()))) {
    return InvalidArgument("cannot decode {} into {}", type().ToString(), out.type().ToString());
  }
  const size_t width = SizeOf(dtype);
  return contents_->ForEachOverlap(
      first, out.bytes().size() / width, threads, [&](const Contents::Overlap& part) -> Status {
        ASSIGN_OR_RETURN(const ByteView values, contents_->Decoded(part));
        Convert(part.chunk.dtype, values, dtype,
                out.bytes().subspan(part.in_range * width, part.count * width));
        return {};
      });
}

Status EncodedTensor::AddTo(uint64_t first, std::span<double> sum, double weight,
                            size_t threads) const {
  if (!IsFloating(type().dtype())) return InvalidArgument("cannot sum {}", type().ToString());
  return contents_->ForEachOverlap(
      first, sum.size(), threads, [&](const Contents::Overlap& part) -> Status {
        const std::span<double> target = sum.subspan(part.in_range, part.count);
        if (part.count == part.chunk.count && SizeOf(part.chunk.dtype) >= sizeof(float)) {
          return contents_->decoder().Accumulate(part.chunk, part.payload, weight, target);
        }
        ASSIGN_OR_RETURN(const ByteView values, contents_->Decoded(part));
        std::vector<double> wide(part.count);
        Convert(part.chunk.dtype, values, DType::kF64, std::as_writable_bytes(std::span(wide)));
        for (size_t i = 0; i < wide.size(); ++i) target[i] += weight * wide[i];
        return {};
      });
}

}  // namespace fedpress
