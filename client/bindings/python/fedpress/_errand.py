"""One simulated client's part in one round: a real client is opened on its folder, and closed."""

from __future__ import annotations

import json
import os
import random
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fedpress import _native, _storage
from fedpress._arrays import RawTensor
from fedpress._client import Client, Progress
from fedpress._errors import Error
from fedpress._task import Receipt, Task

Train = Callable[[Task, int], object]

CREDENTIALS_FILE = "credentials.toml"
_HELD_FILE = "held.safetensors"
_PATIENCE_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Errand:
    index: int
    round: int
    evaluates: bool
    seed: int  # The job's.
    # The update waits in the folder for `deliver`, since it must arrive later or with others.
    holds: bool
    folder: Path
    options: dict[str, Any]  # For the Client.

    def __str__(self) -> str:
        return f"{self.folder.name}, {'evaluating' if self.evaluates else 'in'} round {self.round}"


@dataclass
class Outcome:
    has_update: bool = False  # It is delivered, or held.
    moved: dict[str, int] = field(default_factory=lambda: {"download": 0, "upload": 0})


class ErrandClient(Client):
    def __init__(self, errand: Errand) -> None:
        options = dict(errand.options)
        self._own_progress = options.pop("progress", None)
        credentials = errand.folder / CREDENTIALS_FILE
        super().__init__(
            None if options.get("insecure") else credentials,
            state_dir=errand.folder,
            progress=self._count,
            **{"give_up_after": _PATIENCE_SECONDS, **options},
        )
        self.errand = errand
        self.outcome = Outcome()

    def train(self, train: Train) -> Outcome:
        errand = self.errand
        # A run that was cut short has left this, and the server has said that it lacks it.
        if pending := self.pending:
            is_this_round = pending.round == errand.round
            if errand.evaluates:
                discards = is_this_round and pending.bytes == 0
            else:
                discards = is_this_round or (errand.holds and pending.bytes > 0)
            if discards:
                self.discard_pending()
        task = self.next_task()
        if isinstance(task, _ErrandTask):
            task.seed_generators()
            train(task, errand.index)
            if not task.has_ended:
                raise Error("train has returned without task.submit or task.give_back")
            self.outcome.has_update = task._is_accepted
        return self.outcome

    def deliver(self) -> Outcome:
        """Submits the update that `train` has held."""
        file = self.errand.folder / _HELD_FILE
        held = _storage.TensorFile(file)
        task = self.next_task()
        if task is not None and task.resumed:
            self.outcome.has_update = task.submit(
                dict(held) or None, **json.loads(held.metadata["report"])
            ).accepted
        elif task is not None:
            task.give_back()
        file.unlink()
        return self.outcome

    def _count(self, progress: Progress) -> None:
        self.outcome.moved[progress.direction] = progress.bytes_done
        if self._own_progress is not None:
            self._own_progress(progress)

    def _make_task(self, serial: int, facts: _native.TaskFacts) -> Task:
        return _ErrandTask(self, serial, facts)


class _ErrandTask(Task):
    def __init__(self, owner: ErrandClient, serial: int, facts: _native.TaskFacts) -> None:
        super().__init__(owner, serial, facts)
        self.has_ended = False
        self._errand = owner.errand
        self._has_fetched = False

    def __iter__(self) -> NoReturn:
        raise Error("train is given one task; a function that loops over a client is run_client=")

    def seed_generators(self) -> None:
        errand = self._errand
        entropy = [errand.seed, errand.index, errand.round, errand.evaluates, self._has_fetched]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)

    def submit(self, weights: Mapping[str, Any] | None = None, **report: Any) -> Receipt:
        if weights is not None and self.kind == "evaluate":
            warnings.warn(
                "train has submitted weights for a task whose kind is 'evaluate'; if it has trained"
                " them, its metrics are not those of the model that it was given",
                stacklevel=2,
            )
        return super().submit(weights, **report)

    def give_back(self) -> None:
        super().give_back()
        self.has_ended = True

    # A worker's first task may import a framework or build a model that later ones find ready, and
    # so draw more numbers. That is over by the first fetch.
    def _fill(self, tensors: Sequence[RawTensor], timeout: timedelta | None) -> None:
        super()._fill(tensors, timeout)
        if not self._has_fetched:
            self._has_fetched = True
            self.seed_generators()

    def _send(
        self,
        tensors: Sequence[RawTensor],
        examples: int,
        metrics: dict[str, float],
        timeout: timedelta | None,
    ) -> Receipt:
        if self._errand.holds:
            report = json.dumps({"examples": examples, "metrics": metrics})
            _native.save(tensors, {"report": report}, os.fsencode(self._errand.folder / _HELD_FILE))
            receipt = Receipt(accepted=True, reason="", provisional=True)
        else:
            receipt = super()._send(tensors, examples, metrics, timeout)
        self.has_ended = True
        return receipt
