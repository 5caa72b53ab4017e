"""`simulate(train=...)`: its time beside Flower's on Ray, its memory, and what `evaluate` adds."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import demo_task
import numpy as np
import psutil
from peer_runs import TUNED_ALLOCATOR, install_peer
from workload import RESNET_18

import fedpress

CLIENTS, WORKERS = 100, 2


def train_on_shard(task: fedpress.Task, index: int) -> None:
    examples = demo_task.train_epoch(task.weights, index, CLIENTS, task.round)
    task.submit(task.weights, examples=examples)


def simulate_demo(rounds: int, **arguments: Any) -> tuple[float, fedpress.Simulation]:
    began = time.perf_counter()
    result = fedpress.simulate(
        demo_task.first_model(),
        train=train_on_shard,
        clients=CLIENTS,
        rounds=rounds,
        workers=WORKERS,
        progress=False,
        **arguments,
    )
    return time.perf_counter() - began, result


def run_fedpress(cohort: int, rounds: int, folder: str | None = None) -> list[float]:
    ends: list[float] = []
    seconds, result = simulate_demo(
        rounds,
        clients_per_round=cohort,
        folder=folder,
        on_round=lambda _: ends.append(time.perf_counter()),
    )
    return [seconds, (ends[-1] - ends[0]) / (rounds - 1), demo_task.accuracy(result.weights)]


def run_flower(build: Path, cohort: int, rounds: int) -> list[float]:
    environment = os.environ | {
        "FLWR_TELEMETRY_ENABLED": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLIBC_TUNABLES": TUNED_ALLOCATOR,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).resolve().parent),
    }
    command = [
        str(build / "flwr/bin/python"),
        "-m",
        "flower_simulation",
        *map(str, [CLIENTS, cohort, rounds, WORKERS]),
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return list(json.loads(done.stdout.splitlines()[-1]))


def compare(build: Path, cohort: int, rounds: int, repeats: int) -> None:
    version = install_peer(build, "flwr", "simulation")
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(
                [
                    run_flower(build, cohort, rounds),
                    run_fedpress(cohort, rounds),
                    run_fedpress(cohort, rounds, folder),
                ]
            )
    medians = np.median(runs, axis=0)
    names = [f"Flower {version} on Ray", "fedpress", "the same, kept and synced in `folder=`"]
    print(f"\n| {rounds} rounds of {cohort} | Whole call, s | A later round, s | Accuracy, % |")
    print("|---|---|---|---|")
    for name, figures in zip(names, medians, strict=True):
        (seconds, each, accuracy), shares = figures, figures / medians[0]
        cells = f"{seconds:.1f} ({shares[0]:.2f}) | {each:.2f} ({shares[1]:.2f})"
        print(f"| {name} | {cells} | {100 * accuracy:.2f} |", flush=True)


def measure_hook(rounds: int, repeats: int) -> None:
    """The hook passes over the test set once, after every round."""

    def evaluate(weights: dict[str, Any]) -> dict[str, float]:
        began = time.perf_counter()
        accuracy = demo_task.accuracy(weights)
        own[-1] += time.perf_counter() - began
        return {"accuracy": accuracy}

    own: list[float] = []
    without, with_hook = [], []
    for _ in range(repeats):
        own.append(0)
        without.append(simulate_demo(rounds, clients_per_round=10)[0])
        with_hook.append(simulate_demo(rounds, clients_per_round=10, evaluate=evaluate)[0])
    plain, work = statistics.median(without), statistics.median(own)
    beyond = (
        statistics.median(total - mine for total, mine in zip(with_hook, own, strict=True)) - plain
    )
    print(
        f"{rounds} rounds of 10 clients take {plain:.2f} s. `evaluate` works for {work:.2f} s, "
        f"and adds {beyond:.2f} s beyond that: {beyond / plain:.1%} of the job, and "
        f"{beyond / work:.1%} of its own work.\n",
        flush=True,
    )


def move_at_random(task: fedpress.Task, index: int) -> None:
    random = np.random.default_rng([index, task.round])
    for values in task.weights.values():
        values += (random.random(values.shape, np.float32) - 0.5) / 100
    task.submit(task.weights, examples=1)


def measure_memory(rounds: int) -> None:
    """Samples the sum of resident memory over this process and all below it."""

    def watch() -> None:
        while not is_over.wait(0.02):
            with contextlib.suppress(psutil.NoSuchProcess):
                totals.append(
                    sum(
                        process.memory_info().rss
                        for process in [own, *own.children(recursive=True)]
                    )
                )

    own, is_over, totals = psutil.Process(), threading.Event(), [0]
    threading.Thread(target=watch).start()
    model = {str(place): np.zeros(shape, np.float32) for place, shape in enumerate(RESNET_18)}
    with tempfile.TemporaryDirectory() as folder:
        try:
            began = time.perf_counter()
            fedpress.simulate(
                model,
                train=move_at_random,
                clients=1000,
                clients_per_round=10,
                rounds=rounds,
                workers=WORKERS,
                folder=folder,
                progress=False,
            )
        finally:
            is_over.set()
        seconds, clients = time.perf_counter() - began, list(Path(folder, "clients").iterdir())
        disk = sum(file.stat().st_size for client in clients for file in client.rglob("*"))
    print(
        f"1,000 clients, 10 in each of {rounds} rounds: {max(totals) / 1e9:.2f} GB at most, in "
        f"{seconds:.0f} s. The {len(clients)} that have trained keep "
        f"{disk / len(clients) / 1e6:.0f} MB each on the disk.\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["memory", "hook", "flower"], action="append")
    options = parser.parse_args()
    parts = options.only or ["memory", "hook", "flower"]
    if "memory" in parts:
        measure_memory(rounds=20)
    if "hook" in parts:
        measure_hook(rounds=50, repeats=options.repeats)
    if "flower" in parts:
        compare(options.build, cohort=10, rounds=50, repeats=options.repeats)
        compare(options.build, cohort=CLIENTS, rounds=10, repeats=options.repeats)


if __name__ == "__main__":
    main()
