// Raw bytes: views, unaligned loads and stores, and working memory.

#ifndef FEDPRESS_CORE_BYTES_H_
#define FEDPRESS_CORE_BYTES_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace fedpress {

static_assert(std::endian::native == std::endian::little, "all formats are little-endian");

using ByteView = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline ByteView AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }

template <typename T>
ByteView BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
MutableBytes MutableBytesOf(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

inline std::string_view AsText(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The bytes must be aligned for T.
template <typename T>
std::span<const T> As(ByteView bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <typename T>
std::span<T> AsMutable(MutableBytes bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// The T that starts `offset` bytes in, at any alignment.
template <typename T>
T Load(ByteView bytes, size_t offset = 0) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

template <typename T>
void Put(const T& value, MutableBytes bytes, size_t offset = 0) {
  std::memcpy(bytes.data() + offset, &value, sizeof(T));
}

// GCC 12 makes a plain loop of std::ranges::copy, which takes twice as long.
inline void Copy(ByteView source, MutableBytes target) {
  std::copy(source.begin(), source.end(), target.begin());
}

// Memory that is aligned for any number and not cleared. Touching fresh pages costs more than most
// of our arithmetic, so a Buffer is meant to be kept and used again.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { Reset(size); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }

  // Makes the buffer `size` bytes long, with unspecified contents.
  MutableBytes Reset(size_t size) {
    if (size > capacity_) {
      data_ = std::make_unique_for_overwrite<std::byte[]>(size);
      capacity_ = size;
    }
    size_ = size;
    return bytes();
  }

  template <typename T>
  std::span<T> ResetAs(size_t count) {
    return AsMutable<T>(Reset(count * sizeof(T)));
  }

  MutableBytes bytes() { return {data_.get(), size_}; }
  ByteView bytes() const { return {data_.get(), size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_BYTES_H_
