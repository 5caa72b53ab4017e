"""NIID-Bench's row for Fashion-MNIST under Dirichlet(0.5), through the real server.

Ten parties, all in each of 50 rounds, train ten epochs each. The published figures, the best test
accuracy over all rounds, are 88.1% for FedAvg, 88.4% for SCAFFOLD and 88.2% for FedNova.
"""

import argparse
import asyncio
from pathlib import Path

from counting_proxy import CountingProxy
from local_job import LocalJob, await_all

import fedpress
import fedpress.scaffold

PARTIES = 10
LOSSLESS = '[compression]\ndownload = "none"\nupload = "none"\n'
SETTINGS = {
    "none": LOSSLESS,
    "budget": "[compression]\nbudget_bits = 0.5",
    "scaffold": f'{LOSSLESS}[aggregation]\nstrategy = "scaffold"\nclients = {PARTIES}',
    "fednova": f'{LOSSLESS}[aggregation]\nstrategy = "fednova"\nclient_momentum = 0.9',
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
    return proxy.bytes_moved


def table_row(build: Path, setting: str, seed: int, rounds: int) -> str:
    with LocalJob(build) as job:
        job.call("niid_bench", "new", "first.safetensors", seed)
        if setting == "scaffold":
            first = job.folder / "first.safetensors"
            fedpress.save(fedpress.scaffold.with_controls(fedpress.load(first)), first)
        job.serve(f'rounds = {rounds}\nround_timeout = "1d"\n{SETTINGS[setting]}')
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
    print("| Setting | Seed | Best accuracy, % | Last accuracy, % | MB |")
    print("|---|---|---|---|---|")
    for seed in range(1, options.seeds + 1):
        for setting in options.only or SETTINGS:
            print(table_row(options.build, setting, seed, options.rounds), flush=True)


if __name__ == "__main__":
    main()
