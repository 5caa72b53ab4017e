#include "fedpress/tensor.h"

#include <stdexcept>

#include "core/errors.h"
#include "core/tensor_type.h"

namespace fedpress {

Tensor::Tensor(TensorType type) : type_(std::move(type)), owned_(type_.bytes()), bytes_(owned_) {}

Tensor::Tensor(TensorType type, std::span<std::byte> memory)
    : type_(std::move(type)), bytes_(memory) {}

Tensor::Tensor(const Tensor& other)
    : type_(other.type_), owned_(other.bytes_.begin(), other.bytes_.end()), bytes_(owned_) {}

Tensor& Tensor::operator=(const Tensor& other) {
  if (this != &other) *this = Tensor(other);
  return *this;
}

Result<Tensor> Tensor::Borrow(TensorType type, std::span<std::byte> memory) {
  if (memory.size() != type.bytes()) {
    return InvalidArgument("{} takes {} bytes, got {}", type.ToString(), type.bytes(),
                           memory.size());
  }
  return Tensor(std::move(type), memory);
}

void Tensor::Require(DType dtype) const {
  if (dtype != type_.dtype()) {
    throw std::logic_error(
        fmt::format("a tensor of {} was read as {}", type_.ToString(), NameOf(dtype)));
  }
}

}  // namespace fedpress
