"""Callbacks for `on_round` that write each round to an experiment tracker.

Each logs the numbers of `Result.table`, with the round as the step: "metrics/loss",
"evaluation/accuracy", "config/rate", "bytes_up" and so on. With `sites`, each client's evaluation
is logged too, as "sites/NAME/accuracy".
"""

import os
import re

from fedpress._hook_arguments import Round
from fedpress._results import columns_of
from fedpress._storage import FilePath

__all__ = ["MLflow", "TensorBoard"]


class TensorBoard:
    """Writes event files into `log_dir`. It needs the package tensorboard, and no PyTorch."""

    def __init__(self, log_dir: FilePath, *, sites: bool = False) -> None:
        from tensorboard.summary import Writer

        self._writer = Writer(os.fspath(log_dir))
        self._sites = sites

    def __call__(self, ended: Round) -> None:
        for name, value in _numbers_of(ended, self._sites).items():
            self._writer.add_scalar(name, value, ended.number)
        self._writer.flush()


class MLflow:
    """Logs to the run `run_id`, or else to MLflow's active run, which is started if there is none.

    MLflow allows few characters in a name, so each of the others becomes an underscore.
    """

    def __init__(self, run_id: str | None = None, *, sites: bool = False) -> None:
        import mlflow

        self._log_metrics = mlflow.log_metrics
        self._run_id = run_id
        self._sites = sites

    def __call__(self, ended: Round) -> None:
        numbers = {
            re.sub(r"[^\w/ .:-]|(?<=/)[/.]|/$", "_", name): value
            for name, value in _numbers_of(ended, self._sites).items()
        }
        self._log_metrics(numbers, step=ended.number, run_id=self._run_id)


def _numbers_of(ended: Round, sites: bool) -> dict[str, float]:
    values = {name.replace(".", "/", 1): value for name, value in columns_of(ended.entry).items()}
    for site in ended.entry.get("evaluation", {}).get("sites", []) if sites else []:
        values |= {f"sites/{site['name']}/{name}": value for name, value in site["metrics"].items()}
    return {
        name: float(value)
        for name, value in values.items()
        if isinstance(value, int | float) and name != "round"
    }
