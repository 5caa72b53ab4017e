"""Callbacks for `on_round` that write each round to an experiment tracker.

Each logs the numbers of `Result.table`, with the round as the step: "metrics/loss",
"evaluation/accuracy", "config/rate", "bytes_up" and so on. With `sites`, each client's evaluation
is logged too, as "sites/NAME/accuracy".
"""

import os
import re
import time
from pathlib import Path

from fedpress._errors import Error
from fedpress._hook_arguments import Round
from fedpress._results import columns_of
from fedpress._storage import FilePath

__all__ = ["MLflow", "TensorBoard"]


class TensorBoard:
    """Writes an event file into the folder `log_dir`. It needs tensorboard, and no PyTorch.

    The file is open only while a round is written, so there is nothing to close.
    """

    def __init__(self, log_dir: FilePath, *, sites: bool = False) -> None:
        # Its own Writer would keep a thread until it is closed, and a callback never learns when.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        if "://" in os.fspath(log_dir):
            raise Error(f"log_dir: expected a folder of this machine, got {log_dir!r}")
        self._event, self._writer = Event, RecordWriter
        self._sites = sites
        # TensorBoard reads a folder's files in order of name.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._path = Path(log_dir, name).absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._append(file_version="brain.Event:2")

    def __call__(self, ended: Round) -> None:
        numbers = _numbers_of(ended, self._sites)
        values = [{"tag": name, "simple_value": value} for name, value in numbers.items()]
        self._append(step=ended.number, summary={"value": values})

    def _append(self, **fields: object) -> None:
        event = self._event(wall_time=time.time(), **fields)
        with self._path.open("ab") as file:
            self._writer(file).write(event.SerializeToString())


class MLflow:
    """Logs to the run `run_id`, or else to MLflow's active run, which is started if there is none.

    MLflow allows few characters in a name, so each of the others becomes an underscore. A name that
    would then be another's gets a number too.
    """

    def __init__(self, run_id: str | None = None, *, sites: bool = False) -> None:
        import mlflow

        self._log_metrics = mlflow.log_metrics
        self._run_id = run_id
        self._sites = sites
        self._keys: dict[str, str] = {}  # MLflow's, by our names.

    def __call__(self, ended: Round) -> None:
        numbers = _numbers_of(ended, self._sites)
        self._choose_keys(numbers.keys() - self._keys.keys())
        logged = {self._keys[name]: value for name, value in numbers.items()}
        self._log_metrics(logged, step=ended.number, run_id=self._run_id)

    def _choose_keys(self, names: set[str]) -> None:
        plain = {name: re.sub(r"[^\w/ .:-]|(?<=/)[/.]|/$", "_", name) for name in names}
        taken = set(self._keys.values())
        for name in sorted(names, key=lambda name: (plain[name] != name, name)):
            key, number = plain[name], 1
            while key in taken:
                number += 1
                key = f"{plain[name]}_{number}"
            self._keys[name] = key
            taken.add(key)


def _numbers_of(ended: Round, sites: bool) -> dict[str, float]:
    values = {name.replace(".", "/", 1): value for name, value in columns_of(ended.entry).items()}
    for site in ended.entry.get("evaluation", {}).get("sites", []) if sites else []:
        values |= {f"sites/{site['name']}/{name}": value for name, value in site["metrics"].items()}
    return {
        name: float(value)
        for name, value in values.items()
        if isinstance(value, int | float) and name != "round"
    }
