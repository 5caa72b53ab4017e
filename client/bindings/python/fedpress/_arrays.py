"""From the arrays that apps have to the plain buffers that the SDK takes, and back."""

import math
import sys
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from fedpress._errors import Error
from fedpress._payload import Payload, pack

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
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F6_E2M3": np.dtype(ml_dtypes.float6_e2m3fn),
    "F6_E3M2": np.dtype(ml_dtypes.float6_e3m2fn),
    "F4": np.dtype(ml_dtypes.float4_e2m1fn),
    "C64": np.dtype(np.complex64),
}
FLOATING = frozenset(DTYPES[name] for name in ("F16", "BF16", "F32", "F64"))
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# NumPy gives each of these values a byte. Files and the SDK pack them, lowest bits first.
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# PyTorch's F4, whose elements are pairs of neighbours on the last axis.
_TORCH_F4 = "float4_e2m1fn_x2"


class RawTensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    data: npt.NDArray[np.uint8]


def entries(
    weights: Mapping[str, Any], job_names: Container[str] | None = None
) -> Iterator[tuple[str, Any]]:
    """The named tensors, without the free-form state that PyTorch modules add under any name.

    A number or a list may be either, so the job's names decide if there is a job.
    """
    if not isinstance(weights, Mapping):
        raise Error(f"expected a dict of arrays by name, got {type(weights).__name__}")
    is_from_torch = any(map(is_torch, weights.values()))
    for name, value in weights.items():
        if not isinstance(name, str):
            raise Error(f"expected a tensor's name to be a string, got {name!r}")
        is_extra_state = name.rpartition(".")[2] == "_extra_state"
        if is_torch(value) or isinstance(value, Payload) or not (is_from_torch or is_extra_state):
            is_tensor = True
        elif job_names is not None:
            is_tensor = name in job_names
        elif is_extra_state:
            is_tensor = not is_from_torch and isinstance(value, np.ndarray)
        else:
            is_state_dict = hasattr(weights, "_metadata")  # As a module has made it.
            is_tensor = isinstance(value, np.ndarray) or (not is_state_dict and _is_numeric(value))
        if is_tensor:
            yield name, value


def _is_numeric(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind not in "OSU"
    except (TypeError, ValueError, RuntimeError):
        return False


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(name: str, value: Any) -> Array:
    """Shares the value's memory where it can."""
    if isinstance(value, Payload):
        return pack(value)
    try:
        return _from_torch(value) if is_torch(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise Error(f"tensor {name!r} cannot be read as an array: {error}") from error


def _from_torch(tensor: Any) -> Array:
    dtype_name = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().cpu()
    if dtype_name == _TORCH_F4:
        pairs = np.atleast_1d(tensor.view(sys.modules["torch"].uint8).numpy())
        return from_bytes(pairs.reshape(-1), "F4", (*pairs.shape[:-1], 2 * pairs.shape[-1]))
    dtype = np.dtype(dtype_name)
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
        raise Error(
            f"tensor {name!r}: expected an array of numbers in a dtype that safetensors has, "
            f"got {array.dtype}"
        )
    if job_dtype is not None and job_dtype != dtype and not {dtype, job_dtype} <= FLOATING:
        array, dtype = _cast_exactly(name, array, job_dtype), job_dtype
    array = np.require(array, dtype, ["C", "A", "E"])
    data = array.reshape(-1).view(np.uint8)
    if bits := _PACKED_BITS.get(_NAMES[dtype]):
        if data.size * bits % 8:
            raise Error(f"tensor {name!r}: {data.size} values of {dtype} do not fill whole bytes")
        data = _regroup(data, bits, 8)
    return RawTensor(name, _NAMES[dtype], array.shape, data)


def _regroup(data: npt.NDArray[np.uint8], bits: int, new_bits: int) -> npt.NDArray[np.uint8]:
    """The same stream of bits, with `new_bits` of them in each byte instead of `bits`."""
    group = math.lcm(bits, new_bits)
    words = np.zeros(data.size * bits // group, np.min_scalar_type(2**group - 1))
    for index, column in enumerate(data.reshape(-1, group // bits).T):
        words |= (column & (2**bits - 1)).astype(words.dtype) << (index * bits)
    regrouped = np.empty((words.size, group // new_bits), np.uint8)
    for index, column in enumerate(regrouped.T):
        column[...] = (words >> (index * new_bits)) & (2**new_bits - 1)
    return regrouped.reshape(-1)


# Arithmetic on a whole dict turns a BatchNorm counter into a float, which is fine if it is whole.
def _cast_exactly(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.kind != "c":
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
        if np.array_equal(cast, array):
            return cast
    raise Error(f"tensor {name!r}: expected {dtype}, got {array.dtype} values that it cannot hold")


def from_bytes(data: npt.NDArray[np.uint8], dtype: str, shape: tuple[int, ...]) -> Array:
    """A view, unless the values are packed. A dtype that NumPy cannot show stays bytes."""
    if dtype not in DTYPES:
        return data
    bits = _PACKED_BITS.get(dtype, 8 * DTYPES[dtype].itemsize)
    if bits * math.prod(shape) != 8 * data.size:
        return data
    return (_regroup(data, 8, bits) if bits < 8 else data).view(DTYPES[dtype]).reshape(shape)


def to_torch(raw: RawTensor) -> Any:
    torch = sys.modules["torch"]
    dtype_name, shape = DTYPES[raw.dtype].name, raw.shape
    if raw.dtype == "F4" and shape[-1] % 2 == 0:
        dtype_name, shape = _TORCH_F4, (*shape[:-1], shape[-1] // 2)
    dtype = getattr(torch, dtype_name, None)
    if dtype is None:
        raise Error(f"tensor {raw.name!r}: this PyTorch cannot hold {raw.dtype}{list(raw.shape)}")
    if raw.data.size == 0:
        return torch.empty(shape, dtype=dtype)
    return torch.from_numpy(raw.data).view(dtype).reshape(shape)


def copy_back(raw: RawTensor, target: Any) -> None:
    """Passes on what was written to `to_raw(target)`, if that was a copy."""
    address = target.data_ptr() if is_torch(target) else target.ctypes.data
    if raw.data.size == 0 or address == raw.data.ctypes.data:
        return
    if is_torch(target):
        target.detach().copy_(to_torch(raw))
    else:
        target[...] = from_bytes(raw.data, raw.dtype, raw.shape)
