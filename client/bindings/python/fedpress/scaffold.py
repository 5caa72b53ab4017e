"""The client's side of SCAFFOLD (Karimireddy et al. 2020), with option II of its Algorithm 1.

    controls = fedpress.scaffold.Controls(task, rate)
    for batch in batches:
        ...  # One step of the optimizer.
        controls.correct(weights)
    task.submit(controls.finish(weights), examples=n)

`weights` are NumPy arrays or PyTorch tensors by the job's names, such as a `state_dict`.
"""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedpress import _arrays, _storage
from fedpress._arrays import Array
from fedpress._errors import Error
from fedpress._module_state import memory_of
from fedpress._storage import CONTROL_PREFIX, FilePath
from fedpress._task import Task

__all__ = ["Controls", "with_controls"]


def with_controls(model: Mapping[str, Any] | FilePath) -> dict[str, Any]:
    """A first model with the server's control variate: zeros for each trainable tensor.

    What `fedpress.torch.save` has noted in a file still holds in the result, and in a file that
    `fedpress.save` makes of that.
    """
    if isinstance(model, str | os.PathLike):
        weights, notes = dict(_storage.load(model)), _storage.metadata_of(model)
    else:
        weights, notes = dict(_arrays.entries(model)), _storage.all_notes_on(model)
    for name, value in list(weights.items()):
        array = _arrays.as_array(name, value)
        role = notes.get(_storage.ROLE_NOTE + name, "trainable")
        is_own = _storage.TIE_NOTE + name not in notes and not name.startswith(CONTROL_PREFIX)
        if array.dtype in _arrays.FLOATING and role == "trainable" and is_own:
            weights.setdefault(CONTROL_PREFIX + name, np.zeros(array.shape, _wide(array)))
    return _storage.with_notes(weights, notes)


class Controls:
    """One task's corrections. The client's own control variate is kept in `task.state`.

    `rate` is the learning rate of its steps. In a job that has no control variate this corrects
    nothing, so one training function serves every strategy.
    """

    def __init__(self, task: Task, rate: float) -> None:
        if not rate > 0:
            raise Error(f"rate: expected more than 0, got {rate!r}")
        self._task = task
        self._rate = rate
        self._steps = 0
        names = [
            name.removeprefix(CONTROL_PREFIX)
            for name, info in task.tensors.items()
            if name.startswith(CONTROL_PREFIX) and info.role == "trainable"
        ]
        handed = task.weights if names else {}
        self._start = {name: handed[name].astype(_wide(handed[name])) for name in names}
        self._servers = {name: handed[CONTROL_PREFIX + name].copy() for name in names}
        self._own = {name: task.state.get(CONTROL_PREFIX + name, 0) for name in names}
        self._correction: dict[str, Array] = {
            name: rate * (self._own[name] - self._servers[name]) for name in names
        }
        self._on_device: dict[str, Any] = {}

    def correct(self, weights: Mapping[str, Any]) -> None:
        """Call it after each step of the optimizer. It changes the arrays in place."""
        self._steps += 1
        tensors = {name: _tensor_in(weights, name) for name in self._correction}
        # Tied tensors have a name each in a job that was made from a plain state_dict.
        name_by_memory = {_memory(values): name for name, values in tensors.items()}
        for name in name_by_memory.values():
            values = tensors[name]
            if _arrays.is_torch(values):
                values.detach().add_(self._correction_on(values.device, name))
            else:
                values += self._correction[name]

    def finish(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """The trained weights with the moved control variate, which is what to submit."""
        if self._start and self._steps == 0:
            warnings.warn("correct was never called, so SCAFFOLD corrects nothing", stacklevel=2)
        update = {**weights, **{CONTROL_PREFIX + name: c for name, c in self._servers.items()}}
        if self._steps == 0:
            return update
        for name, start in self._start.items():
            trained = _arrays.as_array(name, _tensor_in(weights, name))
            # The client's own moves by this less the server's, and so does what it sends.
            mean_step = (start - trained) / (self._steps * self._rate)
            self._task.state[CONTROL_PREFIX + name] = (
                self._own[name] + mean_step - self._servers[name]
            )
            update[CONTROL_PREFIX + name] = mean_step
        return update

    def _correction_on(self, device: Any, name: str) -> Any:
        """As a PyTorch tensor, which is moved there only once."""
        if name not in self._on_device:
            raw = _arrays.to_raw(name, self._correction[name])
            self._on_device[name] = _arrays.to_torch(raw).to(device)
        return self._on_device[name]


def _tensor_in(weights: Mapping[str, Any], name: str) -> Any:
    if name not in weights:
        raise Error(
            f"the weights lack the job's tensor {name!r}; SCAFFOLD needs the job's own names"
        )
    return weights[name]


def _memory(values: Any) -> object:
    return memory_of(values) if _arrays.is_torch(values) else id(values)


def _wide(array: Array) -> np.dtype[Any]:
    return np.dtype(np.float64 if array.dtype == np.float64 else np.float32)
