"""What a task and a published model share: their tensors, and the ways to fetch those."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from fedpress import _arrays, _native
from fedpress._arrays import Array, RawTensor
from fedpress._errors import Error
from fedpress._numbers import to_duration
from fedpress._payload import unpack

if TYPE_CHECKING:
    from fedpress._client import Client

# In the order of the C++ SDK's Role.
_ROLES = ("trainable", "buffer", "frozen", "local", "sum", "payload")


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """One tensor of the job, and how it travels to and from this client."""

    dtype: str  # The safetensors name, such as "BF16".
    shape: tuple[int, ...]
    nbytes: int
    role: str  # "trainable", "buffer", "frozen", "local", "sum" or "payload"
    download_codec: str
    upload_codec: str
    patch_codec: str | None
    same_as: str | None  # If set, this is only another name for that tensor.


class OfferedModel(abc.ABC):
    def __init__(self, owner: Client, tensors: Sequence[_native.TensorFacts]) -> None:
        self.tensors: dict[str, TensorInfo] = {
            name: TensorInfo(
                dtype=dtype,
                shape=shape,
                nbytes=size,
                role=_ROLES[role],
                download_codec=download,
                upload_codec=upload,
                patch_codec=patch or None,
                same_as=same_as or None,
            )
            for name, (dtype, shape, size), role, download, upload, patch, same_as in tensors
        }
        self._owner = owner
        self._client = owner._native

    def fetch(
        self, dtype: npt.DTypeLike | None = None, *, timeout: float | None = None
    ) -> dict[str, Array]:
        """New arrays for all but the local tensors; floating ones in `dtype`, if it is given."""
        wanted = None if dtype is None else np.dtype(dtype)
        if wanted is not None and wanted not in _arrays.FLOATING:
            raise Error(f"dtype: expected float16, bfloat16, float32 or float64, got {wanted}")
        tensors = []
        for name, info in self.tensors.items():
            if info.role == "local":
                continue
            is_floating = _arrays.DTYPES.get(info.dtype) in _arrays.FLOATING
            if wanted is not None and is_floating and info.role != "sum":
                tensors.append(_arrays.to_raw(name, np.empty(info.shape, wanted)))
            else:
                data = np.empty(info.nbytes, np.uint8)
                tensors.append(RawTensor(name, info.dtype, info.shape, data))
        self._fill(tensors, to_duration("timeout", timeout))
        weights: dict[str, Any] = {
            raw.name: unpack(raw.data)
            if self.tensors[raw.name].role == "payload"
            else _arrays.from_bytes(raw.data, raw.dtype, raw.shape)
            for raw in tensors
        }
        return weights

    def fetch_into(self, weights: Mapping[str, Any], *, timeout: float | None = None) -> None:
        """Overwrites the app's own NumPy arrays or PyTorch tensors.

        Frozen tensors that `weights` lacks are not downloaded, and local ones are left alone. For a
        module, use `fedpress.torch.load`, since a `state_dict` may hold copies.
        """
        targets = self._without(weights, "local")
        tensors = [self._landing_place(name, target) for name, target in targets.items()]
        self._fill(tensors, to_duration("timeout", timeout))
        for raw in tensors:
            _arrays.copy_back(raw, targets[raw.name])

    @abc.abstractmethod
    def _fill(self, tensors: Sequence[RawTensor], timeout: timedelta | None) -> None: ...

    def _without(self, weights: Mapping[str, Any], *roles: str) -> dict[str, Any]:
        left_out = {name for name, info in self.tensors.items() if info.role in roles}
        tensors = _arrays.entries(weights, self.tensors)
        return {name: value for name, value in tensors if name not in left_out}

    @staticmethod
    def _landing_place(name: str, target: Any) -> RawTensor:
        """The target's own memory, or a stand-in for it."""
        if not _arrays.is_torch(target) and not (
            isinstance(target, np.ndarray) and target.flags.writeable
        ):
            raise Error(f"tensor {name!r}: expected a writable NumPy array or a PyTorch tensor")
        return _arrays.to_raw(name, target)
