"""What each privacy feature costs on the demo's task: accuracy, TCP bytes and time."""

import argparse
import statistics
from pathlib import Path

from traffic import mean_accuracy, mean_bytes, train

SECURE = "secure_aggregation = true"
NOISY = "clip_norm = 0.3\nnoise_multiplier = 0.1"
SETTINGS = {
    "plain": "",
    "secure aggregation": SECURE,
    "central noise 0.1": NOISY,
    "both": f"{SECURE}\n{NOISY}",
    "client noise 0.1": f"{NOISY}\nnoise = 'client'",
    "central noise, epsilon 8": "clip_norm = 0.03\nepsilon = 8",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    options.per_round = options.clients

    print("| Setting | Test accuracy, % | Epsilon | MB up | MB in all | Seconds |")
    print("|---|---|---|---|---|---|")
    for name, privacy in SETTINGS.items():
        runs = [train(options, f"[privacy]\n{privacy}", seed + 1) for seed in range(options.seeds)]
        epsilon = "" if runs[0].epsilon is None else f"{runs[0].epsilon:.0f}"
        print(
            f"| {name} | {mean_accuracy(runs):.2f} | {epsilon} "
            f"| {statistics.mean(run.bytes_up for run in runs) / 1e6:.0f} "
            f"| {mean_bytes(runs) / 1e6:.0f} "
            f"| {statistics.mean(run.seconds for run in runs):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
