// Between the SDK's values and Python's. Arrays cross as plain buffers, so that this module depends
// on no version of NumPy. All of it needs the GIL.

#ifndef FEDPRESS_CLIENT_BINDINGS_PYTHON_CONVERSIONS_H_
#define FEDPRESS_CLIENT_BINDINGS_PYTHON_CONVERSIONS_H_

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "fedpress/client.h"

namespace fedpress::python {

namespace py = pybind11;

// Name, safetensors dtype, shape, and the array's bytes.
using RawTensor = std::tuple<std::string, std::string, Shape, py::buffer>;

// Raises a failure as fedpress.Error.
void Check(const Status& status);

template <typename T>
T Take(Result<T> result) {
  Check(result.status());
  return *std::move(result);
}

// A message may quote a path that is not UTF-8.
py::str Text(std::string_view text);

// The model points into the buffers, which must outlive it.
Model Borrow(const std::vector<RawTensor>& tensors);

// The dtype, the shape and the size in bytes.
py::tuple Describe(const TensorType& type);

py::dict ToDict(const Config& config);

}  // namespace fedpress::python

#endif  // FEDPRESS_CLIENT_BINDINGS_PYTHON_CONVERSIONS_H_
