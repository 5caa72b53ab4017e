"""From the arrays that apps have to the plain buffers that the SDK takes, and back."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from fedpress._errors import Error

Array: TypeAlias = npt.NDArray[Any]

# By their safetensors names.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "C64": np.dtype(np.complex64),
}
FLOATING = frozenset(DTYPES[name] for name in ("F16", "BF16", "F32", "F64"))
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class RawTensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    data: npt.NDArray[np.uint8]


def entries(weights: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The named tensors, without the free-form state that PyTorch modules may add."""
    if not isinstance(weights, Mapping):
        raise Error(f"expected a dict of arrays by name, got {type(weights).__name__}")
    for name, value in weights.items():
        if not isinstance(name, str):
            raise Error(f"expected a tensor's name to be a string, got {name!r}")
        if is_torch(value) or name.rpartition(".")[2] != "_extra_state":
            yield name, value


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(name: str, value: Any) -> Array:
    """Shares the value's memory where it can."""
    try:
        return _from_torch(value) if is_torch(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise Error(f"tensor {name!r} cannot be read as an array: {error}") from error


def _from_torch(tensor: Any) -> Array:
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    tensor = tensor.detach().cpu()
    if dtype.type.__module__ != "numpy":  # PyTorch hands over only NumPy's own dtypes.
        tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    array: Array = tensor.numpy()
    return array.view(dtype)


def to_raw(name: str, value: Any, job_dtype: np.dtype[Any] | None = None) -> RawTensor:
    """Copies only what is not plain. Floating widths are the SDK's to convert."""
    array = as_array(name, value)
    dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype
    if not dtype.isnative:
        dtype = dtype.newbyteorder()
    if dtype not in _NAMES:
        raise Error(f"tensor {name!r}: expected an array of numbers, got dtype {array.dtype}")
    if job_dtype is not None and job_dtype != dtype and not {dtype, job_dtype} <= FLOATING:
        array, dtype = _cast_exactly(name, array, job_dtype), job_dtype
    array = np.require(array, dtype, ["C", "A", "E"])
    return RawTensor(name, _NAMES[dtype], array.shape, array.reshape(-1).view(np.uint8))


# Arithmetic on a whole dict turns a BatchNorm counter into a float, which is fine if it is whole.
def _cast_exactly(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.kind != "c":
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
        if np.array_equal(cast, array):
            return cast
    raise Error(f"tensor {name!r}: expected {dtype}, got {array.dtype} values that it cannot hold")


def from_bytes(data: npt.NDArray[np.uint8], dtype: str, shape: tuple[int, ...]) -> Array:
    """A view. A dtype that NumPy cannot show stays bytes."""
    known = DTYPES.get(dtype)
    if known is None or known.itemsize * math.prod(shape) != data.size:
        return data
    return data.view(known).reshape(shape)


def to_torch(raw: RawTensor) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, DTYPES[raw.dtype].name)
    if raw.data.size == 0:
        return torch.empty(raw.shape, dtype=dtype)
    return torch.from_numpy(raw.data).view(dtype).reshape(raw.shape)


def copy_back(raw: RawTensor, target: Any) -> None:
    """Passes on what was written to `to_raw(target)`, if that was a copy."""
    address = target.data_ptr() if is_torch(target) else target.ctypes.data
    if raw.data.size == 0 or address == raw.data.ctypes.data:
        return
    if is_torch(target):
        target.detach().copy_(to_torch(raw))
    else:
        target[...] = from_bytes(raw.data, raw.dtype, raw.shape)
