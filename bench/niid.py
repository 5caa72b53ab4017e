"""NIID-Bench's FedAvg row for Fashion-MNIST under Dirichlet(0.5), through the real server.

Ten parties, all in each of 50 rounds, train ten epochs each. The published figure, the best test
accuracy over all rounds, is 88.1%.
"""

import argparse
import asyncio
from pathlib import Path

from counting_proxy import CountingProxy
from local_job import LocalJob, await_all

PARTIES = 10
SETTINGS = {
    "none": 'download = "none"\nupload = "none"',
    "budget": "budget_bits = 0.5",
}


async def count_bytes(job: LocalJob, seed: int) -> int:
    """Every party has shipped with the first model, which only a budget can use."""
    async with CountingProxy(job.address, PARTIES) as proxy:
        files = [job.enroll(f"party-{party}", proxy.address) for party in range(PARTIES)]
        processes = [
            job.start("niid_bench", "party", file, party, seed, "first.safetensors")
            for party, file in enumerate(files)
        ]
        await asyncio.to_thread(await_all, processes)
    return proxy.bytes_up + proxy.bytes_down


def table_row(build: Path, setting: str, seed: int, rounds: int) -> str:
    with LocalJob(build) as job:
        job.call("niid_bench", "new", "first.safetensors", seed)
        job.serve(f'rounds = {rounds}\nround_timeout = "1d"\n[compression]\n{SETTINGS[setting]}')
        moved = asyncio.run(count_bytes(job, seed))
        accuracies = [
            float(job.call("niid_bench", "accuracy", job.export(entry["round"])))
            for entry in job.history()
        ]
    return (
        f"| {setting} | {seed} | {max(accuracies):.2f} | {accuracies[-1]:.2f} | {moved / 1e6:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--only", action="append", choices=SETTINGS)
    options = parser.parse_args()
    print("| Codecs | Seed | Best accuracy, % | Last accuracy, % | MB |")
    print("|---|---|---|---|---|")
    for seed in range(1, options.seeds + 1):
        for setting in options.only or SETTINGS:
            print(table_row(options.build, setting, seed, options.rounds), flush=True)


if __name__ == "__main__":
    main()
