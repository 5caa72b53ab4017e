from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from fedpress import _arrays, _native
from fedpress._app_state import StateInFolder, StateInMemory
from fedpress._arrays import Array, RawTensor
from fedpress._errors import Error
from fedpress._numbers import to_duration, to_examples, to_metrics
from fedpress._offered_model import OfferedModel
from fedpress._payload import Payload, capacity_of

if TYPE_CHECKING:
    from fedpress._client import Client

# In the order of the C++ SDK's TaskKind.
KINDS = ("train", "evaluate")


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """An update that is not accepted usually came after its round closed, which is no error.

    A relay's is provisional: the SDK keeps the update until it learns that it was counted.
    """

    accepted: bool
    reason: str
    provisional: bool = False


class Task(OfferedModel):
    """An offer of work in one round. Nothing is fetched until the app asks."""

    def __init__(self, owner: Client, serial: int, facts: _native.TaskFacts) -> None:
        kind, number, rounds, download_bytes, config, tensors, version, resumed, job, folder = facts
        super().__init__(owner, tensors)
        self.job: str | None = job or None  # Its job's name, unless the client has named no job.
        self.kind: str = KINDS[kind]
        self.round: int = number  # From 1.
        self.rounds: int = rounds
        self.download_bytes: int = download_bytes
        self.version: int = version  # Of the model, as in `Client.held_version`.
        self.resumed: bool = resumed  # This run or an earlier one had left it open.
        self.config: dict[str, Any] = config
        self._serial = serial
        self._weights: dict[str, Array] | None = None
        self._is_accepted = False
        self._state: dict[str, Any] | None = None
        self._keeper = (
            StateInFolder(Path(os.fsdecode(folder)))
            if folder
            else owner._states.setdefault(job, StateInMemory())
        )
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

    @property
    def state(self) -> dict[str, Any]:
        """Arrays by name that this client keeps for the job, and never sends. It begins empty.

        Changes last only if the task's update is accepted. With `state_dir`, they outlast the app.
        """
        if self._state is None:
            self._state = self._keeper.read()
        return self._state

    def fetch(
        self, dtype: npt.DTypeLike | None = None, *, timeout: float | None = None
    ) -> dict[str, Array]:
        """New arrays for all but the local tensors; floating ones in `dtype`, if it is given."""
        self._weights = super().fetch(dtype, timeout=timeout)
        return self._weights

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
        sent = self._with_payloads(sent)
        if self._to_job_names is not None and self.kind == "train":
            sent = self._to_job_names(sent)
        tensors = [
            _arrays.to_raw(name, value, self._dtype_of(name))
            for name, value in self._without(sent, "frozen", "local").items()
        ]
        count, measured = to_examples(examples), to_metrics(metrics)
        if self._owner._privacy is not None:
            measured = self._owner._privacy._complete_report(self, measured)
        patience = to_duration("timeout", timeout)
        if self._state is not None:
            self._keeper.offer(self._state)
        receipt = self._send(tensors, count, measured, patience)
        self._is_accepted = receipt.accepted
        if receipt.accepted and self._state is not None:
            self._keeper.accept()
        return receipt

    def give_back(self) -> None:
        """Ends the task without an update, so that its place goes to another client at once.

        It drops the update of a `submit` that was cut short. If the server may already have all of
        that, it raises `Error`, and the next submit or check-in sees the update through.
        """
        self._client.give_back(self._serial)

    def _send(
        self,
        tensors: Sequence[RawTensor],
        examples: int,
        metrics: dict[str, float],
        timeout: timedelta | None,
    ) -> Receipt:
        accepted, reason, provisional = self._client.submit(
            self._serial, tensors, examples, metrics, timeout
        )
        return Receipt(accepted=accepted, reason=reason, provisional=provisional)

    def _with_payloads(self, weights: Mapping[str, Any]) -> Mapping[str, Any]:
        payloads = {
            name: Payload(weights[name], capacity_of(info.nbytes))
            for name, info in self.tensors.items()
            if info.role == "payload"
            and name in weights
            and not isinstance(weights[name], np.ndarray)
        }
        return {**weights, **payloads} if payloads else weights

    def _dtype_of(self, name: str) -> np.dtype[Any] | None:
        return _arrays.DTYPES.get(self.tensors[name].dtype) if name in self.tensors else None

    def _fill(self, tensors: Sequence[RawTensor], timeout: timedelta | None) -> None:
        self.version = self._client.fetch(self._serial, tensors, timeout)
