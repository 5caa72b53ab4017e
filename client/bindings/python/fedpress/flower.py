"""Runs a Flower `ClientApp` or `NumPyClient`, unchanged, against a fedpress server.

Flower's weights are often a list without names, and a safetensors file keeps no order. So the order
never comes from the file: either the names are positions, which `save` writes, or the caller states
it.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fedpress import _arrays, _storage
from fedpress._arrays import Array
from fedpress._client import Client
from fedpress._errors import Error
from fedpress._flower_names import list_keys, positions
from fedpress._storage import FilePath
from fedpress._task import Receipt, Task

if TYPE_CHECKING:
    import torch
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp

__all__ = ["from_app", "run", "save", "to_list"]


class _NumPyClient(Protocol):
    def get_parameters(self, config: dict[str, Any]) -> list[Array]: ...

    def fit(
        self, parameters: list[Array], config: dict[str, Any]
    ) -> tuple[list[Array], int, dict[str, Any]]: ...

    def evaluate(
        self, parameters: list[Array], config: dict[str, Any]
    ) -> tuple[float, int, dict[str, Any]]: ...


def from_app(
    app: ClientApp | FilePath,
    *,
    run_config: Mapping[str, Any] | None = None,
    node_config: Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None = None,
    order: Iterable[str] | None = None,
) -> Callable[[Task, int], Receipt | None]:
    """Makes a `train(task, index)` of a `ClientApp`, for `simulate` or a client's own loop.

    The app gets the messages that Flower's FedAvg sends, with the job's config, and its
    `context.state` is kept in `task.state`. The function returns the receipt. After an error reply
    it logs the reason, gives the task back and returns None. What the app raises is passed on.

    Args:
        app: the app, or the folder of a project whose pyproject.toml names it.
        run_config: overrides the project's. For an app object it is the whole run config.
        node_config: such as {"num-partitions": 10}, or a function from the index to that.
            "partition-id" is the index, unless it is given.
        order: the job's names in the app's order, such as a `state_dict`. An app that takes a model
            with real names as a list needs it.
    """
    from fedpress._flower_app import AppRunner  # Nothing else here needs Flower.

    return AppRunner(app, run_config or {}, node_config or {}, order)


def save(parameters: Sequence[Any] | ArrayRecord, path: FilePath) -> None:
    """Writes a list or an `ArrayRecord` as a job's first model.

    A list gets positions as names, and so does a record that was made from one.
    """
    if isinstance(parameters, Mapping):
        arrays = {
            key: value.numpy() if hasattr(value, "stype") else value
            for key, value in parameters.items()
        }
        if arrays.keys() != set(list_keys(len(arrays))):
            _storage.save(arrays, path)
            return
        parameters = [arrays[key] for key in list_keys(len(arrays))]
    _storage.save(dict(zip(positions(len(parameters)), parameters, strict=True)), path)


def to_list(weights: dict[str, Array]) -> list[Array]:
    """A model that began with `save`, such as its export, in Flower's order."""
    return [weights[name] for name in _positional_names(weights)]


def run(
    numpy_client: _NumPyClient, client: Client, *, module: torch.nn.Module | None = None
) -> None:
    """Lets `numpy_client` do the tasks of `client` until the job is finished.

    Its `config` is the job's, with `server_round` added. Metrics that are not numbers are dropped.
    Without `module`, the job's first model must come from `save`. With it, the job has that
    module's names. It must be the very module that the client trains.
    """
    numpy_client = getattr(numpy_client, "numpy_client", numpy_client)  # Undoes to_client().
    for task in client:
        names = _positional_names(task.tensors) if module is None else list(_tensors_of(module))
        config = {"server_round": task.round, **task.config}
        if "mu" in config:
            config.setdefault("proximal_mu", config["mu"])  # Flower's name for it.
        if task.kind == "evaluate":
            parameters = _fetch(task, names, module)
            loss, examples, metrics = numpy_client.evaluate(parameters, config)
            task.submit(examples=examples, metrics={"loss": loss, **_numeric(metrics)})
            continue
        trained, examples, metrics = numpy_client.fit(_fetch(task, names, module), config)
        if module is not None:  # Every time, since equal values, such as zeros, hide an order.
            _check_order(numpy_client.get_parameters({}) or trained, module)
        if len(trained) != len(names):
            raise Error(f"fit returned {len(trained)} arrays, and the job has {len(names)}")
        task.submit(
            dict(zip(names, trained, strict=True)), examples=examples, metrics=_numeric(metrics)
        )


def _positional_names(tensors: dict[str, Any]) -> list[str]:
    names = positions(len(tensors))
    if set(names) != set(tensors):
        raise Error(
            "this model's file does not say in which order Flower lists its tensors. Make the "
            "first model with fedpress.flower.save, or give the PyTorch module as module=",
            "failed_precondition",
        )
    return names


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value for name, value in module.state_dict().items() if _arrays.is_torch(value)}


def _check_order(arrays: Sequence[Array], module: torch.nn.Module) -> None:
    state = _tensors_of(module)
    if len(arrays) != len(state):
        raise Error(f"the client lists {len(arrays)} arrays, and the module has {len(state)}")
    for position, (array, (name, tensor)) in enumerate(zip(arrays, state.items(), strict=True)):
        if not np.array_equal(array, _arrays.as_array(name, tensor), equal_nan=True):
            raise Error(
                f"array {position} of the client's list is not the module's {name!r}; "
                "the client must list the state_dict of this very module"
            )


def _fetch(task: Task, names: list[str], module: torch.nn.Module | None) -> list[Array]:
    own = {} if module is None else _tensors_of(module)
    if strangers := set(names) ^ set(task.tensors):
        raise Error(
            f"only one of the job and the module has tensor {min(strangers)!r}; "
            "make the first model with fedpress.torch.save. A job from fedpress.flower.save "
            "needs no module="
        )
    local = {name for name, info in task.tensors.items() if info.role == "local"}
    if not local <= own.keys():
        raise Error(
            f"the job keeps {min(local)!r} local, which needs module=", "failed_precondition"
        )
    return [
        _arrays.as_array(name, own[name]).copy() if name in local else task.weights[name]
        for name in names
    ]


def _numeric(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if isinstance(value, numbers.Real)}
