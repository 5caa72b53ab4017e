"""What privacy costs in accuracy, bytes and time, through the real server.

It fails if record-level privacy, DP-FTRL or distributed noise misses its target.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import private_fleet
from traffic import mean_accuracy, mean_bytes, train

SECURE = "secure_aggregation = true"
NOISY = "clip_norm = 0.3\nnoise_multiplier = 0.1"
SETTINGS = {
    "plain": "",
    "secure aggregation": SECURE,
    "central noise 0.1": NOISY,
    "both": f"{SECURE}\n{NOISY}",
    "client noise 0.1": f"{NOISY}\nnoise = 'client'",
    "distributed noise 0.1": f"{SECURE}\n{NOISY}\nnoise = 'distributed'",
    "central noise, epsilon 8": "clip_norm = 0.03\nepsilon = 8",
}


def costs(options: argparse.Namespace) -> bool:
    """Each feature on the demo's task."""
    print("| Setting | Test accuracy, % | Epsilon | MB up | MB in all | Seconds |")
    print("|---|---|---|---|---|---|")
    for name, privacy in SETTINGS.items():
        runs = [train(options, f"[privacy]\n{privacy}", seed + 1) for seed in range(options.seeds)]
        epsilon = "" if runs[0].epsilon is None else f"{runs[0].epsilon:.0f}"
        print(
            f"| {name} | {mean_accuracy(runs):.2f} | {epsilon} "
            f"| {statistics.mean(run.bytes_up for run in runs) / 1e6:.0f} "
            f"| {mean_bytes(runs) / 1e6:.0f} "
            f"| {statistics.mean(run.seconds for run in runs):.0f} |"
        )
    return True


def sites(options: argparse.Namespace) -> bool:
    """Ten sites with record-level privacy: the example, as it is."""
    example = Path(__file__).parents[1] / "examples/pytorch/private_sites.py"
    output = subprocess.check_output([options.build / "torch-env/bin/python", example], text=True)
    accuracy, epsilon = (float(line.split()[1].rstrip("%")) for line in output.splitlines())
    print(f"Ten sites: {accuracy:.2f}% at a record-level epsilon of {epsilon}; the target is 79%")
    return accuracy >= 79 and epsilon <= 8


def compare(arms: dict[str, dict[str, Any]], seeds: int) -> list[tuple[float, int | None]]:
    """Prints a table of the fleet under each arm's tables. Returns accuracies and ring widths."""
    print("| Noise | Test accuracy, % | Each run | Epsilon | Bits a masked value | Seconds |")
    print("|---|---|---|---|---|---|")
    results = []
    for name, tables in arms.items():
        began = time.monotonic()
        runs = [private_fleet.run(tables, seed + 1) for seed in range(seeds)]
        results.append((statistics.mean(run.accuracy for run in runs), runs[0].ring_bits))
        print(
            f"| {name} | {results[-1][0]:.2f} | {', '.join(f'{run.accuracy:.2f}' for run in runs)} "
            f"| {runs[0].epsilon:.3f} | {runs[0].ring_bits or ''} "
            f"| {(time.monotonic() - began) / seeds:.0f} |"
        )
    return results


def ftrl(options: argparse.Namespace) -> bool:
    def arm(noise: str, rate: float) -> dict[str, Any]:
        return {
            "job": {"rounds": 100, "clients_per_round": 100},
            "selection": {"max_rounds": 4, "min_separation": 25},
            "aggregation": {"strategy": "fedavgm", "learning_rate": rate, "momentum": 0.9},
            "privacy": {"clip_norm": 1, "epsilon": 2, "delta": 1e-5, "noise": noise},
        }

    # Each has the rate that suits it best.
    arms = {"independent": arm("central", 0.025), "DP-FTRL": arm("dp-ftrl", 0.05)}
    (independent, _), (correlated, _) = compare(arms, options.seeds)
    return correlated > independent


def distributed(options: argparse.Namespace) -> bool:
    def arm(**privacy: object) -> dict[str, Any]:
        return {
            "job": {"rounds": 60, "clients_per_round": 50},
            "selection": {"max_rounds": 1},
            "aggregation": {"strategy": "fedavgm", "learning_rate": 0.2, "momentum": 0.7},
            "privacy": {"clip_norm": 1, "epsilon": 8, "delta": 1e-5, **privacy},
        }

    arms = {
        "central": arm(),
        "distributed": arm(noise="distributed", secure_aggregation=True, bits=10),
    }
    (central, _), (shared, bits) = compare(arms, 2 * options.seeds)
    return shared > central - 1 and bits is not None and bits <= 16


def main() -> None:
    parts = {part.__name__: part for part in [costs, sites, ftrl, distributed]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--clients", type=int, default=10, help="of the costs")
    parser.add_argument("--rounds", type=int, default=50, help="of the costs")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    options.per_round = options.clients

    missed = []
    for name in options.parts:
        print(f"\n## {name}\n")
        if not parts[name](options):
            missed.append(name)
    sys.exit(f"Missed its target: {', '.join(missed)}" if missed else None)


if __name__ == "__main__":
    main()
