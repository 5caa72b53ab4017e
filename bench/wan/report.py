"""The results of the benchmark on slow links, as a table and as a plot."""

from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter


@dataclass(frozen=True)
class Run:
    """Each list has an entry for each round, up to the first that has the wanted accuracy."""

    seconds: list[float]
    megabytes: list[float]
    accuracy: list[float]
    has_arrived: bool


Results = dict[str, dict[str, Run]]  # By link, and then by system.


def print_tables(results: Results) -> None:
    """Times are compared with the best of Flower's."""
    for link, runs in results.items():
        flower = [r.seconds[-1] for name, r in runs.items() if "Flower" in name and r.has_arrived]
        print(f"\n| {link} link | Accuracy, % | Rounds | Seconds | MB | Times sooner |")
        print("|---|---|---|---|---|---|")
        for name, run in runs.items():
            if not run.seconds:
                print(f"| {name} | | 0 | | | |")
                continue
            sooner = f"{min(flower) / run.seconds[-1]:.1f}" if flower else ""
            print(
                f"| {name} | {run.accuracy[-1]:.2f} | {len(run.seconds)} | {run.seconds[-1]:.1f} "
                f"| {run.megabytes[-1]:.1f} | {sooner if run.has_arrived else 'not reached'} |"
            )


def draw(results: Results, target: float, picture: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    names = list(dict.fromkeys(name for runs in results.values() for name in runs))
    lines = {}
    row = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (link, runs) in zip(row, results.items(), strict=True):
        axes.axhline(target, color="0.6", linestyle=":")
        for name, run in runs.items():
            (lines[name],) = axes.plot(run.seconds, run.accuracy, f".-C{names.index(name)}")
        axes.set(xscale="log", xlabel="Seconds", title=f"A {link} link")
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.grid(alpha=0.3, which="both")
    row[0].set_ylabel("Test accuracy, %")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(picture, dpi=100)
