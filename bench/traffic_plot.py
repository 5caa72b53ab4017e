"""Draws the results of `traffic.py --json` as accuracy against bytes."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from traffic import RECOMMENDED, Run, mean_accuracy, mean_bytes

MARKERS = "osD^vP<>Xph*d"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = {
        setting: [Run(**run) for run in runs]
        for setting, runs in json.loads(options.results.read_text()).items()
    }

    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.subplots()
    baseline = mean_accuracy(results["none"])
    axes.axhspan(baseline - 0.5, baseline, color="0.92", label="within 0.5 points of none")
    for number, (setting, runs) in enumerate(results.items()):
        axes.plot(
            mean_bytes(runs) / 1e6,
            mean_accuracy(runs),
            MARKERS[number % len(MARKERS)],
            markersize=11 if setting.startswith(RECOMMENDED) else 7,
            label=setting,
        )
    axes.set(xscale="log", xlabel="MB on the wire, both ways", ylabel="Test accuracy, %")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
