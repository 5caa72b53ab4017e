#include "client/bindings/python/conversions.h"

#include <array>
#include <variant>

namespace fedpress::python {
namespace {

// By StatusCode.
constexpr std::array kCodeNames = {"ok",
                                   "invalid_argument",
                                   "not_found",
                                   "failed_precondition",
                                   "permission_denied",
                                   "data_loss",
                                   "io_error",
                                   "unavailable",
                                   "cancelled",
                                   "internal",
                                   "deadline_exceeded",
                                   "unauthenticated"};

struct ToObject {
  py::object operator()(const auto& scalar) const { return py::cast(scalar); }
  py::object operator()(const Config& table) const { return ToDict(table); }
  py::object operator()(const std::vector<ConfigValue>& items) const {
    py::list list;
    for (const ConfigValue& item : items) list.append(std::visit(*this, item.value));
    return list;
  }
};

}  // namespace

void Check(const Status& status) {
  if (status.ok()) return;
  const py::object type = py::module_::import("fedpress._errors").attr("Error");
  const py::object error =
      type(Text(status.message()), kCodeNames.at(static_cast<size_t>(status.code())));
  PyErr_SetObject(type.ptr(), error.ptr());
  throw py::error_already_set();
}

py::str Text(std::string_view text) {
  return py::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
}

Model Borrow(const std::vector<RawTensor>& tensors) {
  Model model;
  for (const auto& [name, dtype, shape, buffer] : tensors) {
    const py::buffer_info memory = buffer.request();
    const std::span bytes(static_cast<std::byte*>(memory.ptr), static_cast<size_t>(memory.size));
    model.tensors.emplace(
        name, Take(Tensor::Borrow(Take(TensorType::Named(dtype, shape, bytes.size())), bytes)));
  }
  return model;
}

py::tuple Describe(const TensorType& type) {
  return py::make_tuple(type.dtype_name(), py::tuple(py::cast(type.shape())), type.bytes());
}

py::dict ToDict(const Config& config) {
  py::dict dict;
  for (const auto& [key, value] : config.entries)
    dict[Text(key)] = std::visit(ToObject(), value.value);
  return dict;
}

}  // namespace fedpress::python
