#ifndef FEDPRESS_COMPRESSION_FLATBUFFER_H_
#define FEDPRESS_COMPRESSION_FLATBUFFER_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include <flatbuffers/flatbuffers.h>

#include "core/bytes.h"
#include "core/errors.h"

namespace fedpress {

struct MessageForm {
  bool size_prefixed = false;
  size_t longest_shared_text = 0;  // Tables may share the strings of their fields, up to this size.
};

// What FlatBuffers' verifier leaves out: the address, the 2 GiB limit, the alignment of 8-byte
// elements, and that the tables, vectors and strings add up to no more than the message. Many
// offsets may point to the same bytes, which are verified and copied once for each, so a small
// message could otherwise take any time and memory. It does not know unions or vectors of structs,
// of which the schemas have none.
bool IsSafeToUnpack(ByteView bytes, const flatbuffers::TypeTable& root, MessageForm form);

// The root table of untrusted bytes, or null if they are malformed.
template <typename Root>
const Root* VerifiedRoot(ByteView bytes, MessageForm form = {}) {
  if (!IsSafeToUnpack(bytes, *Root::MiniReflectTypeTable(), form)) return nullptr;
  const uint8_t* data = As<uint8_t>(bytes).data();
  flatbuffers::Verifier verifier(data, bytes.size());
  if (!form.size_prefixed)
    return verifier.VerifyBuffer<Root>(nullptr) ? flatbuffers::GetRoot<Root>(data) : nullptr;
  return verifier.VerifySizePrefixedBuffer<Root>(nullptr)
             ? flatbuffers::GetSizePrefixedRoot<Root>(data)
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
