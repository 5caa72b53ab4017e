"""PyTorch modules as a job's model. `Task.submit` takes a `state_dict` as it is."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fedpress import _arrays, _storage
from fedpress._storage import FilePath
from fedpress._task import Task

if TYPE_CHECKING:
    import torch

__all__ = ["load", "save"]


def save(module: torch.nn.Module, path: FilePath, *, freeze: bool = True) -> None:
    """Writes the module as a job's first model.

    The file notes which tensors are tied and, unless `freeze` is false, which parameters need no
    gradient. The job sends the first once, and treats the second as frozen. The module's buffers
    travel lossless.
    """
    state = dict(_arrays.entries(module.state_dict(keep_vars=True)))
    parameters = {id(parameter) for parameter in module.parameters()}
    metadata = {"format": "pt"}
    first_names: dict[object, str] = {}
    for name, tensor in state.items():
        memory = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        first = first_names.setdefault(memory, name) if tensor.numel() else name
        if first != name:
            metadata[f"fedpress.same_as:{name}"] = first
        elif id(tensor) in parameters:
            if freeze and not tensor.requires_grad:
                metadata[f"fedpress.role:{name}"] = "frozen"
        elif tensor.is_floating_point() and tensor.element_size() > 1:
            is_mask = not tensor.isfinite().all()
            metadata[f"fedpress.role:{name}"] = "frozen" if is_mask else "buffer"
    _storage.save(state, path, metadata=metadata)


def load(
    source: Task | Mapping[str, Any] | FilePath,
    module: torch.nn.Module,
    *,
    timeout: float | None = None,
) -> None:
    """Loads a task's weights, a model file or a dict of arrays into the module.

    The module keeps its own dtypes and devices.
    """
    if isinstance(source, Task):
        _fetch(source, module, timeout)
        return
    weights = source if isinstance(source, Mapping) else _storage.load(source)
    state = module.state_dict()
    extra_state = state.keys() - dict(_arrays.entries(state)).keys()
    tensors = {
        name: _arrays.to_torch(_arrays.to_raw(name, value)) for name, value in weights.items()
    }
    module.load_state_dict(tensors | {name: state[name] for name in extra_state})


def _fetch(task: Task, module: torch.nn.Module, timeout: float | None) -> None:
    state = module.state_dict(keep_vars=True)
    task.fetch_into(state, timeout=timeout)
    wasted = [
        name
        for name, info in task.tensors.items()
        if info.role == "frozen" and name in state and state[name].requires_grad
    ]
    if wasted:
        warnings.warn(
            f"the job has frozen {wasted[0]!r}, so training it has no effect; "
            "call requires_grad_(False) on it",
            stacklevel=3,
        )
