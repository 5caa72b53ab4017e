// Tensors and models. Data is row-major and little-endian. Like standard containers, these types
// may be read by many threads or changed by one.

#ifndef FEDPRESS_TENSOR_H_
#define FEDPRESS_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "fedpress/dtype.h"
#include "fedpress/status.h"

namespace fedpress {

// Empty for a scalar. A size may be zero.
using Shape = std::vector<int64_t>;

// A dtype with a shape whose size is known not to overflow.
class TensorType {
 public:
  // Fails for kOpaque, a negative size, more than 32 axes or more than 2^48 elements.
  static Result<TensorType> Of(DType dtype, Shape shape);

  // Takes the dtype by its safetensors name. An unknown name, such as "F8_E4M3", gives a kOpaque
  // type of `bytes` bytes; for a known one, `bytes` must fit the shape.
  static Result<TensorType> Named(std::string_view dtype_name, Shape shape, uint64_t bytes);

  DType dtype() const { return dtype_; }
  const std::string& dtype_name() const { return dtype_name_; }
  const Shape& shape() const { return shape_; }
  uint64_t elements() const { return elements_; }
  uint64_t bytes() const { return bytes_; }

  // For example "F32[200, 784]".
  std::string ToString() const;

  bool operator==(const TensorType&) const = default;

 private:
  TensorType() = default;

  DType dtype_ = DType::kOpaque;
  std::string dtype_name_;
  Shape shape_;
  uint64_t elements_ = 0;
  uint64_t bytes_ = 0;
};

// Typed memory, owned or borrowed. A copy always owns its data.
class Tensor {
 public:
  // Owns zero-filled memory.
  explicit Tensor(TensorType type);

  // Uses the caller's memory, which must have the type's size and outlive the tensor.
  static Result<Tensor> Borrow(TensorType type, std::span<std::byte> memory);

  // Borrow for an array of numbers, whose C++ type gives the dtype.
  template <typename T>
  static Result<Tensor> Borrow(Shape shape, std::span<T> values) {
    Result<TensorType> type = TensorType::Of(DTypeOf<T>(), std::move(shape));
    if (!type.ok()) return type.status();
    return Borrow(*std::move(type), std::as_writable_bytes(values));
  }

  Tensor(const Tensor& other);
  Tensor& operator=(const Tensor& other);
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(Tensor&&) noexcept = default;
  ~Tensor() = default;

  const TensorType& type() const { return type_; }
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // The elements. Throws std::logic_error unless T is the dtype's C++ type; for f16, bf16 and
  // opaque tensors use bytes().
  template <typename T>
  std::span<T> values() {
    Require(DTypeOf<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <typename T>
  std::span<const T> values() const {
    Require(DTypeOf<std::remove_const_t<T>>());
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  Tensor(TensorType type, std::span<std::byte> memory);
  void Require(DType dtype) const;

  TensorType type_;
  std::vector<std::byte> owned_;
  std::span<std::byte> bytes_;
};

// Tensors by name, and the free-form notes that safetensors keeps under `__metadata__`.
struct Model {
  std::map<std::string, Tensor, std::less<>> tensors;
  std::map<std::string, std::string> metadata;
};

// What a job does with a tensor. The numbers are permanent.
enum class Role : uint8_t {
  kTrainable = 0,  // Travels in the negotiated codec; the strategy combines the updates.
  kBuffer = 1,     // Travels lossless; weighted mean of floats, maximum of integers and booleans.
  kFrozen = 2,     // Fetched once and never uploaded.
  kLocal = 3,      // Never sent in either direction.
  kSum = 4,        // Travels lossless; the plain sum of the values that a round's clients send.
  kPayload = 5,    // Bytes for the job's own rule: their count in 8 bytes, then they, then zeros.
};

}  // namespace fedpress

#endif  // FEDPRESS_TENSOR_H_
