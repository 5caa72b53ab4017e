"""Robust rules under attack, and asynchronous rounds with a slow client, on Fashion-MNIST.

Ten clients with equal random shards train the demo's 784-200-10 network through the real server.
"""

import argparse
import threading
import time
from typing import Any

import numpy as np
from demo_task import BATCH, EXAMPLES, Array, accuracy, first_model, read, take_step

import fedpress

Weights = dict[str, Array]

CLIENTS = 10
ATTACKERS = 2
ATTACK_SCALE = -10
TARGET = 0.8


def train(start: Weights, index: int, number: int, steps: int) -> Weights:
    model = {name: tensor.copy() for name, tensor in start.items()}
    shard = np.arange(index, EXAMPLES, CLIENTS)
    for batch in np.random.default_rng([index, number]).choice(shard, (steps, BATCH)):
        take_step(model, batch)
    return model


def under_attack(strategy: str, attackers: int, rounds: int) -> float:
    def run(client: fedpress.Client, index: int) -> None:
        for task in client:
            start = task.weights
            with np.errstate(all="ignore"):
                w = train(start, index, task.round, steps=50)
                if index < attackers:
                    w = {name: start[name] + ATTACK_SCALE * (w[name] - start[name]) for name in w}
            # Once the model is ruined, training gives values that the SDK would refuse.
            usable = all((np.abs(tensor) < 1e15).all() for tensor in w.values())
            task.submit(w if usable else start, examples=1)

    expected = {"attackers": ATTACKERS} if "krum" in strategy else {}
    settings = {"aggregation": {"strategy": strategy, **expected}}
    result = fedpress.simulate(
        first_model(), run, clients=CLIENTS, rounds=rounds, settings=settings
    )
    with np.errstate(all="ignore"):
        return accuracy(result.weights)


def time_to_target(settings: dict[str, Any], rounds: int, pace: float) -> tuple[float, int]:
    """Seconds and rounds. A task takes `pace` seconds, and 20 times that on one client."""
    first_seen: dict[int, tuple[float, Weights]] = {}
    lock = threading.Lock()

    def run(client: fedpress.Client, index: int) -> None:
        for task in client:
            began = time.monotonic()
            with lock:
                first_seen.setdefault(task.round - 1, (began, task.weights))
            w = train(task.weights, index, task.round, steps=50)
            end = began + pace * (20 if index == 0 else 1)
            while time.monotonic() < end and not task.cancelled:
                time.sleep(0.01)
            task.submit(w, examples=1)

    fedpress.simulate(first_model(), run, clients=CLIENTS, rounds=rounds, settings=settings)
    for number, (when, weights) in sorted(first_seen.items()):
        if accuracy(weights) >= TARGET:
            return when - first_seen[0][0], number
    raise RuntimeError(f"{TARGET:.0%} was not reached")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="under attack")
    parser.add_argument("--pace", type=float, default=0.5, help="a fast client's seconds per task")
    options = parser.parse_args()
    read("train")  # Before any client's time counts.

    print(f"| Strategy | Clean, % | With {ATTACKERS} attackers, % |\n|---|---|---|")
    for strategy in ["fedavg", "median", "trimmed_mean", "krum", "multi_krum"]:
        clean, attacked = (under_attack(strategy, n, options.rounds) for n in (0, ATTACKERS))
        print(f"| `{strategy}` | {100 * clean:.2f} | {100 * attacked:.2f} |", flush=True)

    print(f"\n| Rounds | Seconds to {TARGET:.0%} | Versions |\n|---|---|---|")
    buffered = {"job": {"clients_per_round": 3}, "aggregation": {"strategy": "fedbuff"}}
    cases: list[tuple[str, dict[str, Any], int]] = [
        ("synchronous, all ten", {}, 12),
        (
            "synchronous, the first nine",
            {"job": {"clients_per_round": 9}, "selection": {"extra_clients": 1}},
            12,
        ),
        ("`fedbuff`, three at a time", buffered, 50),
    ]
    for name, settings, rounds in cases:
        seconds, versions = time_to_target(settings, rounds, options.pace)
        print(f"| {name} | {seconds:.1f} | {versions} |", flush=True)


if __name__ == "__main__":
    main()
