from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from fedpress import _arrays, _native
from fedpress._arrays import Array, RawTensor
from fedpress._errors import Error
from fedpress._numbers import to_duration, to_examples, to_metrics

if TYPE_CHECKING:
    from fedpress._client import Client

# In the order of the C++ SDK's TaskKind and Role.
KINDS = ("train", "evaluate")
_ROLES = ("trainable", "buffer", "frozen", "local")


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """One tensor of the job, and how it travels to and from this client."""

    dtype: str  # The safetensors name, such as "BF16".
    shape: tuple[int, ...]
    nbytes: int
    role: str  # "trainable", "buffer", "frozen" or "local"
    download_codec: str
    upload_codec: str
    patch_codec: str | None
    same_as: str | None  # If set, this is only another name for that tensor.


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """An update that is not accepted usually came after its round closed, which is no error.

    A relay's is provisional: the SDK keeps the update until it learns that it was counted.
    """

    accepted: bool
    reason: str
    provisional: bool = False


class Task:
    """An offer of work in one round. Nothing is fetched until the app asks."""

    def __init__(self, owner: Client, serial: int, facts: _native.TaskFacts) -> None:
        kind, number, rounds, download_bytes, config, tensors, version, resumed, job = facts
        self.job: str | None = job or None  # Its job's name, unless the client has named no job.
        self.kind: str = KINDS[kind]
        self.round: int = number  # From 1.
        self.rounds: int = rounds
        self.download_bytes: int = download_bytes
        self.version: int = version  # Of the model, as in `Client.held_version`.
        self.resumed: bool = resumed  # This run or an earlier one had left it open.
        self.config: dict[str, Any] = config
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
        self._serial = serial
        self._weights: dict[str, Array] | None = None
        self._is_accepted = False
        # Set by fedpress.torch.load, whose module may name its tensors otherwise than the job.
        self._to_job_names: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None

    def __repr__(self) -> str:
        return f"<fedpress.Task {self.kind}, round {self.round} of {self.rounds}>"

    @property
    def time_left(self) -> float:
        """Seconds until the round's deadline; it closes sooner if it has its updates."""
        return (self._client.milliseconds_left(self._serial) or 0) / 1000

    @property
    def cancelled(self) -> bool:
        """Whether training on is of no use, as when the round has closed."""
        return self._client.milliseconds_left(self._serial) is None

    @property
    def weights(self) -> dict[str, Array]:
        """What `fetch` gave, which is called on first use. The arrays are the app's to change."""
        return self.fetch() if self._weights is None else self._weights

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
            if wanted is not None and _arrays.DTYPES.get(info.dtype) in _arrays.FLOATING:
                tensors.append(_arrays.to_raw(name, np.empty(info.shape, wanted)))
            else:
                data = np.empty(info.nbytes, np.uint8)
                tensors.append(RawTensor(name, info.dtype, info.shape, data))
        self.version = self._client.fetch(self._serial, tensors, to_duration("timeout", timeout))
        self._weights = {
            raw.name: _arrays.from_bytes(raw.data, raw.dtype, raw.shape) for raw in tensors
        }
        return self._weights

    def fetch_into(self, weights: Mapping[str, Any], *, timeout: float | None = None) -> None:
        """Overwrites the app's own NumPy arrays or PyTorch tensors.

        Frozen tensors that `weights` lacks are not downloaded, and local ones are left alone. For a
        module, use `fedpress.torch.load`, since a `state_dict` may hold copies.
        """
        targets = self._without(weights, "local")
        tensors = [self._landing_place(name, target) for name, target in targets.items()]
        self.version = self._client.fetch(self._serial, tensors, to_duration("timeout", timeout))
        for raw in tensors:
            _arrays.copy_back(raw, targets[raw.name])

    def submit(
        self,
        weights: Mapping[str, Any] | None = None,
        *,
        examples: Any,
        metrics: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Receipt:
        """Sends the trained weights, or an evaluation's metrics alone, and waits for the receipt.

        A refused update raises `Error`, and the task stays open. Frozen and local tensors are
        ignored, and may be left out. If an earlier call was cut short after it had encoded its
        update, this one delivers that update instead.
        """
        if weights is None and self.kind == "train":
            raise Error("a train task needs its trained weights")
        sent = {} if weights is None or self.kind != "train" else weights
        if self._to_job_names is not None and self.kind == "train":
            sent = self._to_job_names(sent)
        tensors = [
            _arrays.to_raw(name, value, self._dtype_of(name))
            for name, value in self._without(sent, "frozen", "local").items()
        ]
        accepted, reason, provisional = self._client.submit(
            self._serial,
            tensors,
            to_examples(examples),
            to_metrics(metrics),
            to_duration("timeout", timeout),
        )
        self._is_accepted = accepted
        return Receipt(accepted=accepted, reason=reason, provisional=provisional)

    def give_back(self) -> None:
        """Ends the task without an update, so that its place goes to another client at once.

        It drops the update of a `submit` that was cut short. If the server may already have all of
        that, it raises `Error`, and the next submit or check-in sees the update through.
        """
        self._client.give_back(self._serial)

    def _dtype_of(self, name: str) -> np.dtype[Any] | None:
        return _arrays.DTYPES.get(self.tensors[name].dtype) if name in self.tensors else None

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
