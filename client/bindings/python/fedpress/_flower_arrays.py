"""A job's tensors as a Flower `ArrayRecord`, and back.

A record has an order, and a job has none. So where neither the names nor the user give it, the
record refuses to list its arrays without their names.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NoReturn

import flwr.app
import numpy as np

from fedpress._arrays import Array
from fedpress._errors import Error
from fedpress._flower_names import list_keys, positions
from fedpress._module_fit import some
from fedpress._storage import CONTROL_PREFIX
from fedpress._task import Task

ORDER_ADVICE = (
    "a job does not know the order of named tensors. Give from_app the names in the app's order, "
    "as in order=net.state_dict(), or make the first model with fedpress.flower.save from a list"
)


def _refuse_list(*_: object, **__: object) -> NoReturn:
    raise Error(f"the app takes the model as a list, and {ORDER_ADVICE}", "failed_precondition")


class _UnorderedStateDict(OrderedDict[str, Any]):
    values = _refuse_list


class UnorderedRecord(flwr.app.ArrayRecord):  # type: ignore[misc]
    values = to_numpy_ndarrays = _refuse_list

    def to_torch_state_dict(self, *, keep_input: bool = True) -> OrderedDict[str, Any]:
        return _UnorderedStateDict(super().to_torch_state_dict(keep_input=keep_input))


class Layout:
    """How one job's tensors appear to an app.

    Attributes:
        is_ordered: whether the app may take them, and return them, as a list.
    """

    def __init__(self, task: Task, order: Sequence[str] | None) -> None:
        self._task = task
        job = task.tensors
        if any(name.startswith(CONTROL_PREFIX) for name in job):
            raise Error(
                "this job runs SCAFFOLD, whose corrections a Flower app does not apply",
                "failed_precondition",
            )
        keys = list_keys(len(job))
        listed = next((one for one in (positions(len(job)), keys) if set(one) == set(job)), None)
        self.is_ordered = order is not None or listed is not None
        local = [name for name, info in job.items() if info.role == "local"]
        if local and self.is_ordered:
            raise Error(
                f"the job keeps {some(local)} local, which would leave a gap in the app's list",
                "failed_precondition",
            )
        if order is not None and (strangers := set(order) ^ set(job)):
            raise Error(f"only one of the job and order= has tensor {some(strangers)}")
        names = order or listed or sorted(job.keys() - local)
        # The job's name for each key of the record, in the record's order.
        self._names = dict(zip(keys if names is listed else names, names, strict=True))

    def fetch(self) -> flwr.app.ArrayRecord:
        weights = self._task.fetch()
        record = flwr.app.ArrayRecord() if self.is_ordered else UnorderedRecord()
        for key, name in self._names.items():
            record[key] = flwr.app.Array(_storable(weights[name]))
        return record

    def to_weights(self, record: flwr.app.ArrayRecord) -> dict[str, Any]:
        """What to submit for the record that the app has returned."""
        names = self._names
        if len(record) and record.keys() == set(list_keys(len(record))):
            if not self.is_ordered:
                raise Error(f"the app returns a list, and {ORDER_ADVICE}", "failed_precondition")
            if len(record) != len(names):
                raise Error(f"the app returns {len(record)} arrays, and the job has {len(names)}")
            if record.keys() != names.keys():
                names = dict(zip(list_keys(len(names)), names.values(), strict=True))
        if strangers := record.keys() - names.keys() - self._task.tensors.keys():
            raise Error(
                f"the app returns tensor {some(strangers)}, which the job lacks. Make the first "
                "model with fedpress.flower.save, from the arrays that its ServerApp begins with"
            )
        weights = {names.get(key, key): array.numpy() for key, array in record.items()}
        return {
            name: array.tobytes() if self._task.tensors[name].role == "payload" else array
            for name, array in weights.items()
        }


def _storable(value: Array | bytes) -> Array:
    """Flower keeps arrays in NumPy's own format, which has no bf16 or fp8."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    is_native = value.dtype.type.__module__ == "numpy"
    return value if is_native else value.astype(np.float32)
