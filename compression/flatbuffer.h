#ifndef FEDPRESS_COMPRESSION_FLATBUFFER_H_
#define FEDPRESS_COMPRESSION_FLATBUFFER_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include <flatbuffers/flatbuffers.h>

#include "core/bytes.h"
#include "core/errors.h"

namespace fedpress {

// Whether each vector of numbers, at any depth of a verified table, starts at a multiple of their
// size. It does not look into unions or vectors of structs, of which the schemas have none.
bool VectorsAreAligned(const flatbuffers::Table& table, const flatbuffers::TypeTable& type);

// The root table of untrusted bytes, or null if they are malformed. FlatBuffers' verifier checks
// offsets, but not the address, the 2 GiB limit or the alignment of 8-byte elements.
template <typename Root>
const Root* VerifiedRoot(ByteView bytes, bool size_prefixed = false) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() < 8 || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      reinterpret_cast<uintptr_t>(data) % 8 != 0) {
    return nullptr;
  }
  flatbuffers::Verifier verifier(data, bytes.size());
  const bool is_verified = size_prefixed ? verifier.VerifySizePrefixedBuffer<Root>(nullptr)
                                         : verifier.VerifyBuffer<Root>(nullptr);
  if (!is_verified) return nullptr;
  if (size_prefixed) data += sizeof(flatbuffers::uoffset_t);
  return VectorsAreAligned(*flatbuffers::GetRoot<flatbuffers::Table>(data),
                           *Root::MiniReflectTypeTable())
             ? flatbuffers::GetRoot<Root>(data)
             : nullptr;
}

inline ByteView FinishedBytes(const flatbuffers::FlatBufferBuilder& builder) {
  return std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
}

// For the types of FlatBuffers' object API.
template <typename Message>
std::string Serialized(const Message& message) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Message::TableType::Pack(builder, &message));
  return std::string(AsText(FinishedBytes(builder)));
}

template <typename Message>
Result<Message> Parsed(ByteView bytes) {
  Buffer aligned(bytes.size());
  Copy(bytes, aligned.bytes());
  const auto* table = VerifiedRoot<typename Message::TableType>(aligned.bytes());
  if (table == nullptr) return InvalidArgument("a message is not a valid FlatBuffer");
  Message message;
  table->UnPackTo(&message);
  return message;
}

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_FLATBUFFER_H_
