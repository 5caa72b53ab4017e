"""PyTorch modules as a job's model. `Task.submit` takes a `state_dict` as it is."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fedpress import _arrays, _storage
from fedpress._client import Client
from fedpress._errors import Error
from fedpress._module_fit import JobFit, some
from fedpress._module_state import ModuleState, is_wide_float
from fedpress._payload import Payload
from fedpress._published import PublishedModel
from fedpress._storage import CONTROL_PREFIX, FilePath
from fedpress._task import Task

if TYPE_CHECKING:
    import torch

    from fedpress._privacy_engine import PrivacyEngine

__all__ = ["load", "privacy_engine", "save"]


class _MismatchError(Error, RuntimeError):
    """Also what `load_state_dict` raises, since apps catch that."""


def save(module: torch.nn.Module, path: FilePath, *, freeze: bool = True) -> None:
    """Writes the module as a job's first model.

    The file notes which tensors are tied and, unless `freeze` is false, which parameters need no
    gradient. The job sends the first once, and treats the second as frozen. The module's buffers
    travel lossless. State that is no tensor is left out, and stays with each site.
    """
    state = ModuleState(module)
    metadata = {"format": "pt"}
    for name, tensor in state.tensors.items():
        if (first := state.first_names[name]) != name:
            metadata[_storage.TIE_NOTE + name] = first
        elif state.is_parameter(name):
            if freeze and state.role(name) == "frozen":
                metadata[_storage.ROLE_NOTE + name] = "frozen"
        elif is_wide_float(tensor) and (role := state.role(name)) != "trainable":
            metadata[_storage.ROLE_NOTE + name] = role
    _storage.save(state.tensors, path, metadata=metadata)


def load(
    source: Task | PublishedModel | Mapping[str, Any] | FilePath,
    module: torch.nn.Module,
    *,
    include_local: bool = False,
    timeout: float | None = None,
) -> None:
    """Loads a task's weights, a published model, a model file or a dict of arrays into the module.

    The module keeps its own dtypes and devices, its state that is no tensor, and its values of the
    tensors that the job has kept local. One name is enough for tensors that the module ties, and a
    file may lack those that it has frozen, as an adapter does. A transformers model also takes a
    hub's own names, and leaves out what it has no use for.

    Args:
        include_local: takes the local tensors of an export too, as a fresh module may want. They
            have the first model's values.
        timeout: seconds for the download.
    """
    if not isinstance(source, Task | PublishedModel):
        weights = source if isinstance(source, Mapping) else _storage.load(source)
        _load_weights(weights, ModuleState(module), include_local)
    elif include_local:
        raise Error(
            "a task or a published model has no local tensors; "
            "load those from the first model or an export"
        )
    else:
        _fetch(source, ModuleState(module), timeout)


def privacy_engine(
    site: Client | Task, *, epsilon: float, delta: float, release_metrics: bool = False
) -> PrivacyEngine:
    """An `opacus.PrivacyEngine` whose account is a ledger in the client's `state_dir`.

    Each step of an optimizer that it has made private is charged there first, whatever then becomes
    of the update. A step that would pass the budget raises `Error`; the engine's `is_spent` tells
    beforehand, and the client then acts as if the job were finished. Each update tells the server
    what the site has spent.

    Args:
        site: the client, or one of its tasks.
        epsilon, delta: the budget for each of the site's records, over all its jobs and runs.
        release_metrics: lets the client send metrics and sums, which are outside that guarantee.
    """
    from fedpress._privacy_engine import PrivacyEngine  # Only this needs Opacus.

    if not isinstance(site, Client | Task):
        raise Error(f"expected a client or a task, got {type(site).__name__}")
    client = site._owner if isinstance(site, Task) else site
    return PrivacyEngine(client, epsilon, delta, release_metrics)


def _fetch(task: Task | PublishedModel, state: ModuleState, timeout: float | None) -> None:
    fit = JobFit(state, task.tensors)
    task.fetch_into(fit.targets, timeout=timeout)
    if isinstance(task, Task):
        task._to_job_names = fit.to_job_names

    # The state_dict may hold copies. Where it does not, this moves no data.
    entries = copy.copy(state.entries)
    entries.update({name: fit.targets[source] for name, source in fit.sources.items()})
    refused = state.module.load_state_dict(entries, strict=False).unexpected_keys
    if lost := [name for name in refused if name in fit.sources and state.is_copy(name)]:
        raise Error(
            f"the module's state_dict has a copy of {some(lost)}, and its load_state_dict does "
            "not take that back"
        )

    if warning := fit.warning():
        warnings.warn(warning, stacklevel=3)
    if isinstance(task, PublishedModel):
        return
    wasted = [
        name
        for name, source in fit.sources.items()
        if task.tensors[source].role == "frozen" and state.role(name) == "trainable"
    ]
    if wasted:
        warnings.warn(
            f"the job has frozen {min(wasted)!r}, so training it has no effect; "
            "call requires_grad_(False) on it",
            stacklevel=3,
        )


def _load_weights(weights: Mapping[str, Any], state: ModuleState, include_local: bool) -> None:
    notes = _storage.notes_on(weights)
    given = {
        name: value
        for name, value in _arrays.entries(weights, state.tensors)
        if name in state.entries
        or not (
            name.startswith(CONTROL_PREFIX)
            or isinstance(value, Payload)
            or notes.get(_storage.ROLE_NOTE + name) == "sum"
        )
    }
    local = {name for name in given if _storage.LOCAL_NOTE + name in notes}
    sources = state.sources(given)
    strangers = given.keys() - local - set(sources.values()) - state.entries.keys()

    def may_lack(name: str) -> bool:
        is_adapter = bool(sources) and not strangers
        return state.is_optional(name) or (
            is_adapter and (_storage.TRAINABLE_NOTE in notes or state.role(name) == "frozen")
        )

    def tensor(name: str) -> torch.Tensor:
        return _arrays.to_torch(_arrays.to_raw(name, given[name]))

    # Strangers go in too, since a module's hooks may know them as older names.
    entries = copy.copy(state.entries)
    entries.update({name: tensor(name) for name in strangers})
    for name in state.tensors:
        if name not in sources:
            if not may_lack(name):
                del entries[name]
                vars(entries).pop("_metadata", None)  # It would vouch for the newest names.
        elif include_local or sources[name] not in local:
            entries[name] = tensor(sources[name])
    try:
        missing, unexpected = state.module.load_state_dict(entries, strict=False)
    except RuntimeError as error:
        raise _MismatchError(str(error)) from error

    unexpected = [name for name in unexpected if name in given and not state.is_obsolete(name)]
    if missing:
        raise _MismatchError(
            f"the model has no tensor {some(missing)}, which the module has"
            + (f"; and the module has no {some(unexpected)}" if unexpected else "")
        )
    if unexpected:
        message = f"the module has no use for the model's tensor {some(unexpected)}"
        if not state.is_from_transformers:
            raise _MismatchError(message)
        warnings.warn(message, stacklevel=3)
