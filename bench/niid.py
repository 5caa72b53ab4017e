"""NIID-Bench's FedAvg row for Fashion-MNIST under Dirichlet(0.5), through the real server.

Ten parties, all in each of 50 rounds, train ten epochs each. The published figure, the best test
accuracy over all rounds, is 88.1%.
"""

import argparse
from pathlib import Path

from local_job import LocalJob, await_all

PARTIES = 10
SETTINGS = {
    "default": "",
    "low-traffic": 'upload = "entropy:bits=0.3"\npatch = "entropy:bits=0.3"',
}


def table_row(build: Path, setting: str, seed: int, rounds: int) -> str:
    with LocalJob(build) as job:
        job.call("niid_bench", "new", "first.safetensors", seed)
        job.serve(f'rounds = {rounds}\nround_timeout = "1d"\n[compression]\n{SETTINGS[setting]}')
        await_all(
            [
                job.start("niid_bench", "party", job.enroll(f"party-{party}"), party, seed)
                for party in range(PARTIES)
            ]
        )
        history = job.history()
        accuracies = [
            float(job.call("niid_bench", "accuracy", job.export(entry["round"])))
            for entry in history
        ]
    moved = sum(entry["bytes_up"] + entry["bytes_down"] for entry in history)
    return (
        f"| {setting} | {seed} | {max(accuracies):.2f} | {accuracies[-1]:.2f} | {moved / 1e6:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    print("| Codecs | Seed | Best accuracy, % | Last accuracy, % | MB of frames |")
    print("|---|---|---|---|---|")
    for seed in range(1, options.seeds + 1):
        for setting in SETTINGS:
            print(table_row(options.build, setting, seed, options.rounds), flush=True)


if __name__ == "__main__":
    main()
