"""Gives a task to a Flower `ClientApp` as the message that Flower's FedAvg would send."""

import logging
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flwr.app
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, serde
from flwr.compat.common import recorddict_compat
from flwr.proto import recorddict_pb2

from fedpress._errors import Error
from fedpress._flower_arrays import ORDER_ADVICE, Layout, UnorderedRecord
from fedpress._flower_project import Project
from fedpress._storage import FilePath
from fedpress._task import Receipt, Task
from fedpress._toml import flattened

_log = logging.getLogger("fedpress")

_EXAMPLES = "num-examples"
_MOST_METRICS = 256  # In a report.
# In `task.state`: the app's records, and a mark for each that holds a model of unknown order.
_RECORDS = "flower/records"
_UNORDERED = "flower/unordered/"


class _UnsentKeyError(KeyError):
    pass


class _SentConfig(ConfigRecord):  # type: ignore[misc]
    """Tells a key that the job's config lacks from the app's other key errors."""

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise _UnsentKeyError(key)
        return super().__getitem__(key)


class AppRunner:
    """What `fedpress.flower.from_app` returns."""

    def __init__(
        self,
        app: ClientApp | FilePath,
        run_config: Mapping[str, Any],
        node_config: Mapping[str, Any] | Callable[[int], Mapping[str, Any]],
        order: Iterable[str] | None,
    ) -> None:
        self._run_config = _user_config("run_config", run_config)
        if isinstance(app, str | os.PathLike):
            app = Project(app)
            self._run_config = app.run_config(self._run_config)
        elif not isinstance(app, ClientApp):
            raise Error(
                f"expected a ClientApp or a Flower project's folder, got {type(app).__name__}"
            )
        self._app = app
        self._node_config = (
            node_config if callable(node_config) else _user_config("node_config", node_config)
        )
        self._order = None if order is None else _names_in(order)

    def __call__(self, task: Task, index: int) -> Receipt | None:
        # Before the fetch, at which a simulation seeds the generators.
        app = self._app.load() if isinstance(self._app, Project) else self._app
        has_client_fn = app._call is not None
        layout = Layout(task, self._order)
        context = self._context(task, index)
        content = (_legacy_content if has_client_fn else _content)(task, layout.fetch())
        try:
            reply = app(_message(task, index, content), context)
        except KeyError as error:
            if advice := self._advice_on(error, task, context):
                raise Error(advice, "failed_precondition") from error
            raise
        if not isinstance(reply, Message):
            raise Error(f"the app must return a Message, got {type(reply).__name__}")

        if (failure := _failure(task, reply, has_client_fn)) is not None:
            # Flower's clipping mods speak of "keys" in their errors.
            if not layout.is_ordered and "keys" in failure.lower():
                failure += f" Note that {ORDER_ADVICE}."
            _log.warning(
                "the app's %s has failed in round %d, so the task is given back: %s",
                *(task.kind, task.round, failure),
            )
            task.give_back()
            return None
        examples, metrics = (_legacy_report if has_client_fn else _report)(task, reply.content)
        weights = layout.to_weights(_only_arrays(reply.content)) if task.kind == "train" else None
        _keep_state(task, context.state)
        return task.submit(weights, examples=examples, metrics=_scalars(metrics))

    def _context(self, task: Task, index: int) -> Context:
        given = self._node_config
        node_config = _user_config("node_config", given(index)) if callable(given) else given
        return Context(
            run_id=0,
            node_id=index,
            node_config={"partition-id": index, **node_config},
            state=_kept_state(task),
            run_config=dict(self._run_config),
        )

    def _advice_on(self, error: KeyError, task: Task, context: Context) -> str | None:
        """For the keys that Flower's engine or the project's ServerApp would have set."""
        key = str(error.args[0]) if error.args else ""
        if key == "num-partitions" and key not in context.node_config:
            return f'the app reads "{key}"; give from_app node_config={{"{key}": N}}'
        # A client_fn app reads a plain dict, so there the run config is the only clue.
        if (
            isinstance(error, _UnsentKeyError)
            or key in self._run_config.keys() - task.config.keys()
        ):
            return (
                f"the app finds no {key!r}. No ServerApp runs, so the job's config must have what "
                "that would send with each message"
            )
        return None


def _names_in(order: Iterable[str]) -> list[str]:
    names = list(order) if isinstance(order, Iterable) and not isinstance(order, str | set) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise Error(f"order: expected a list of names or a state_dict, got {order!r:.80}")
    if len(set(names)) < len(names):
        raise Error(f"order: {max(names, key=names.count)!r} is there twice")
    return names


def _user_config(what: str, table: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise Error(f"{what}: expected a dict, got {type(table).__name__}")
    return dict(flattened(table))


def _config(task: Task, round_key: str, mu_key: str, *, takes_lists: bool) -> ConfigRecord:
    record = _SentConfig({round_key: task.round})
    if "mu" in task.config:
        record[mu_key] = task.config["mu"]
    for key, value in flattened(task.config):
        if isinstance(value, list) and not takes_lists:
            raise Error(f"the job's config has the list {key!r}, and a client_fn app takes none")
        try:
            record[key] = value
        except TypeError as error:
            raise Error(f"Flower cannot take {key!r} of the job's config: {error}") from error
    return record


def _content(task: Task, arrays: ArrayRecord) -> RecordDict:
    config = _config(task, "server-round", "proximal-mu", takes_lists=True)
    return RecordDict({"arrays": arrays, "config": config})


def _legacy_content(task: Task, arrays: ArrayRecord) -> RecordDict:
    config = _config(task, "server_round", "proximal_mu", takes_lists=False)
    listed = ArrayRecord({str(place): array for place, array in enumerate(arrays.values())})
    prefix = "fitins" if task.kind == "train" else "evaluateins"
    return RecordDict({f"{prefix}.parameters": listed, f"{prefix}.config": config})


def _message(task: Task, index: int, content: RecordDict) -> Message:
    metadata = Metadata(
        run_id=0,
        message_id=f"{task.kind}-{task.round}",
        src_node_id=0,
        dst_node_id=index,
        reply_to_message_id="",
        group_id=str(task.round),
        created_at=time.time(),
        ttl=flwr.app.DEFAULT_TTL,
        message_type=task.kind,
    )
    return Message(content, metadata=metadata)


def _legacy_result(task: Task, content: RecordDict) -> Any:
    if task.kind == "train":
        return recorddict_compat.recorddict_to_fitres(content, keep_input=True)
    return recorddict_compat.recorddict_to_evaluateres(content)


def _failure(task: Task, reply: Message, has_client_fn: bool) -> str | None:
    if reply.has_error():
        return str(reply.error.reason or f"error {reply.error.code}")
    if has_client_fn and (status := _legacy_result(task, reply.content).status).code != Code.OK:
        return str(status.message or status.code.name)
    return None


def _report(task: Task, content: RecordDict) -> tuple[Any, dict[str, Any]]:
    metrics = {
        name: value for record in content.metric_records.values() for name, value in record.items()
    }
    if _EXAMPLES not in metrics:
        raise Error(f'the app\'s {task.kind} reply has no MetricRecord with "{_EXAMPLES}"')
    return metrics.pop(_EXAMPLES), metrics


def _legacy_report(task: Task, content: RecordDict) -> tuple[Any, dict[str, Any]]:
    result = _legacy_result(task, content)
    loss = {} if task.kind == "train" else {"loss": result.loss}
    return result.num_examples, {**loss, **result.metrics}


def _only_arrays(content: RecordDict) -> ArrayRecord:
    records = list(content.array_records.values())
    if len(records) != 1:
        raise Error(f"the app's train reply must have one ArrayRecord, and has {len(records)}")
    return records[0]


def _scalars(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A list becomes "name.0", "name.1" and so on, which the server averages as Flower does."""
    scalars = {name: value for name, value in metrics.items() if isinstance(value, numbers.Real)}
    for name, values in metrics.items():
        if not isinstance(values, list):
            continue
        if len(scalars) + len(values) > _MOST_METRICS:
            _log.warning(
                "metric %r is left out: it has %d values, and a report may have %d in all",
                *(name, len(values), _MOST_METRICS),
            )
        else:
            scalars = {f"{name}.{place}": value for place, value in enumerate(values)} | scalars
    return scalars


def _kept_state(task: Task) -> RecordDict:
    if _RECORDS not in task.state:
        return RecordDict()
    stored = recorddict_pb2.RecordDict.FromString(task.state[_RECORDS].tobytes())
    records = serde.recorddict_from_proto(stored)
    for key, record in list(records.array_records.items()):
        if _UNORDERED + key in task.state:
            del records[key]
            records[key] = UnorderedRecord(dict(record))
    return records


def _keep_state(task: Task, records: RecordDict) -> None:
    for name in [name for name in task.state if name.startswith((_RECORDS, _UNORDERED))]:
        del task.state[name]
    if records:
        stored = serde.recorddict_to_proto(records).SerializeToString()
        task.state[_RECORDS] = np.frombuffer(stored, np.uint8)
    for key, record in records.items():
        if isinstance(record, UnorderedRecord):
            task.state[_UNORDERED + key] = np.array(True)
