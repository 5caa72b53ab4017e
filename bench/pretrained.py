"""Fine-tunes pretrained models through the real server, under a budget and uncompressed.

A proxy counts every TCP payload byte. The clients take turns in this process, and each has shipped
with the first model.
"""

import argparse
import asyncio
from contextlib import ExitStack
from pathlib import Path

from counting_proxy import CountingProxy
from fine_tuning import STUDIES, Study
from local_job import LocalJob

import fedpress
import fedpress.torch

UNCOMPRESSED = 'download = "none"\nupload = "none"'


def take_turns(job: LocalJob, study: Study, address: str) -> None:
    first_model = job.folder / "first.safetensors"
    with ExitStack() as stack:
        files = [job.folder / job.enroll(f"site-{i}", address) for i in range(study.clients)]
        clients = [stack.enter_context(fedpress.Client(f, first_model=first_model)) for f in files]
        for _ in range(study.rounds):
            for index, client in enumerate(clients):
                task = client.next_task()
                assert task
                fedpress.torch.load(task, study.model)
                examples = study.train(index, task.round)
                task.submit(study.model.state_dict(), examples=examples)
        clients[0].next_task()  # It returns once the last round is committed.


async def count_bytes(job: LocalJob, study: Study) -> int:
    async with CountingProxy(job.address, clients=1) as proxy:
        await asyncio.to_thread(take_turns, job, study, proxy.address)
    return proxy.bytes_moved


def fine_tune(build: Path, study: Study, compression: str) -> tuple[str, int]:
    """Returns the scores, and the bytes that have moved."""
    with LocalJob(build) as job:
        fedpress.torch.save(study.model, job.folder / "first.safetensors")
        job.serve(
            f"rounds = {study.rounds}\nclients_per_round = {study.clients}\n"
            f'round_timeout = "1d"\n[compression]\n{compression}'
        )
        moved = asyncio.run(count_bytes(job, study))
        scores = []
        for number in (0, *study.checkpoints):
            fedpress.torch.load(job.folder / job.export(number), study.model)
            scores.append(f"{study.score():.2f} after {number}")
    return ", ".join(scores), moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--only", action="append", choices=STUDIES)
    parser.add_argument("--budget", action="append", type=float, help="0.3 by default")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    print("| Model | Setting | Accuracy in %, or perplexity, by round | MB | Times less |")
    print("|---|---|---|---|---|")
    for name in options.only or STUDIES:
        baseline = 0
        for setting in ["none", *(f"budget_bits = {bits}" for bits in options.budget or [0.3])]:
            compression = UNCOMPRESSED if setting == "none" else setting
            scores, moved = fine_tune(options.build, STUDIES[name](options.seed), compression)
            baseline = baseline or moved
            print(
                f"| {name} | `{setting}` | {scores} | {moved / 1e6:.1f} | {baseline / moved:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
