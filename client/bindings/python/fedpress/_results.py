"""What a job has come to: its models and its history, as a table or a plot too."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fedpress._arrays import Array
from fedpress._errors import Error
from fedpress._hook_arguments import without_controls
from fedpress._local_server import read_status, run_program
from fedpress._storage import load
from fedpress._toml import flattened

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_Kind = TypeVar("_Kind", bound="Result")

_AXES = {
    "round": "round",
    "bytes": "MB moved",
    "seconds": "seconds",
    "simulated_seconds": "simulated seconds",
}


@dataclass(frozen=True, kw_only=True)
class Result:
    weights: dict[str, Array]  # The final model. Its local tensors are the first model's.
    history: list[dict[str, Any]]  # As in `fedpress status --json`.
    best_weights: dict[str, Array] | None = None  # If `evaluation.best` has chosen a model.
    best_round: int | None = None

    def __repr__(self) -> str:
        return f"<fedpress.{type(self).__name__} of {len(self.history)} rounds>"

    def table(self) -> pandas.DataFrame:
        """A row for each round, with columns such as "evaluation.accuracy" and "config.rate"."""
        import pandas

        return pandas.DataFrame(
            [columns_of(entry) for entry in self.history],
            columns=None if self.history else ["round"],
        ).set_index("round")

    def site_table(self) -> pandas.DataFrame:
        """A row for each round and client that has evaluated it, with a column for each metric."""
        import pandas

        sites = [
            (entry["round"], site)
            for entry in self.history
            for site in entry.get("evaluation", {}).get("sites", [])
        ]
        index = pandas.MultiIndex.from_arrays(
            [[number for number, _ in sites], [site["name"] for _, site in sites]],
            names=["round", "site"],
        )
        return pandas.DataFrame(
            [site["metrics"] | {"examples": site["examples"]} for _, site in sites], index
        )

    def curve(self, metric: str, x: str = "round") -> tuple[list[float], list[float]]:
        """Where each round that has the metric lies on an axis, and its values.

        Args:
            metric: a column of `table`, or just the name of an evaluation's or the clients' metric.
            x: "round", or what has been spent until then: "bytes" both ways, the rounds' own
                "seconds", or the "simulated_seconds" of a simulation with `conditions`.
        """
        rows = [columns_of(entry) for entry in self.history]
        known = {name for row in rows for name in row}
        column = next(
            (
                name
                for name in (f"evaluation.{metric}", f"metrics.{metric}", metric)
                if name in known
            ),
            None,
        )
        if column is None:
            metrics = sorted(name for name in known if name.startswith(("evaluation.", "metrics.")))
            raise Error(f"no round has {metric!r}; the metrics are {', '.join(metrics) or 'none'}")
        points = [
            (at, row[column]) for at, row in zip(self._axis(x), rows, strict=True) if column in row
        ]
        return [at for at, _ in points], [value for _, value in points]

    def _axis(self, x: str) -> list[float]:
        if x not in _AXES:
            raise Error(f"x: expected one of {', '.join(_AXES)}, got {x!r}")
        if x == "bytes":
            return list(
                itertools.accumulate(
                    entry["bytes_up"]
                    + entry["bytes_down"]
                    + entry.get("evaluation", {}).get("bytes_down", 0)
                    for entry in self.history
                )
            )
        if any(x not in entry for entry in self.history):
            raise Error("only a simulation with conditions= has simulated seconds")
        values = [entry[x] for entry in self.history]
        return list(itertools.accumulate(values)) if x == "seconds" else values


@dataclass(frozen=True, kw_only=True, repr=False)
class Simulation(Result):
    def time_to(self, metric: str, target: float, *, goal: str = "max") -> float | None:
        """The simulated seconds until the metric first is the target or better; None if never."""
        if goal not in ("max", "min"):
            raise Error(f'goal: expected "max" or "min", got {goal!r}')
        sign = 1 if goal == "max" else -1
        points = zip(*self.curve(metric, "simulated_seconds"), strict=True)
        return next((seconds for seconds, value in points if sign * value >= sign * target), None)


def plot(
    results: Result | Mapping[str, Result],
    metric: str,
    x: str = "round",
    *,
    axes: Axes | None = None,
) -> Axes:
    """Draws a line for each result, under its label, with matplotlib. See `Result.curve`."""
    from matplotlib import pyplot, ticker

    labelled = {"": results} if isinstance(results, Result) else results
    curves = {label: result.curve(metric, x) for label, result in labelled.items()}
    axes = axes or pyplot.subplots(layout="constrained")[1]
    lines = [
        axes.plot([at / 1e6 for at in places] if x == "bytes" else places, values, marker=".")[0]
        for places, values in curves.values()
    ]
    axes.set_xlabel(_AXES[x])
    axes.set_ylabel(metric, parse_math=False)
    if x == "round":
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if not isinstance(results, Result):
        for text in axes.legend(lines, [str(label) for label in curves]).get_texts():
            text.set_parse_math(False)
    return axes


def columns_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry of the history with dotted names. Of an evaluation it has only the metrics."""
    return dict(flattened({**entry, "evaluation": entry.get("evaluation", {}).get("metrics", {})}))


def read_result(
    kind: type[_Kind], job_file: Path, *flags: str, final_file: Path | None = None
) -> _Kind:
    """The final model is also left in `final_file`, if that is given."""
    status = read_status(job_file, *flags)
    best = status.get("best")
    with tempfile.TemporaryDirectory() as folder:

        def export(path: Path, *which: str) -> dict[str, Array]:
            run_program("export", job_file, "-o", path, *flags, *which)
            return without_controls(load(path))

        return kind(
            history=status["history"],
            weights=export(final_file or Path(folder, "final")),
            best_weights=export(Path(folder, "best"), "--best") if best else None,
            best_round=best["round"] if best else None,
        )
