"""Robust rules under attack, and asynchronous rounds with a slow client, on Fashion-MNIST.

Ten clients with equal random shards train the demo's 784-200-10 network through the real server.
"""

import argparse
import gzip
import os
import threading
import time
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The clients already run side by side.

import numpy as np
import numpy.typing as npt

import fedpress

Array = npt.NDArray[Any]
Weights = dict[str, Array]

CLIENTS = 10
ATTACKERS = 2
ATTACK_SCALE = -10
TARGET = 0.8


def read(part: str) -> tuple[Array, Array]:
    folder = "/usr/share/datasets/fashion-mnist"
    with gzip.open(f"{folder}/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(f"{folder}/{part}-labels-idx1-ubyte.gz") as file:
        return images / np.float32(255), np.frombuffer(file.read(), np.uint8, offset=8)


def first_model() -> Weights:
    random = np.random.default_rng(0)
    shapes = {"hidden": (784, 200), "output": (200, 10)}
    return {
        name: random.normal(0, (2 / shape[0]) ** 0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    } | {f"{name}.bias": np.zeros(shape[1], np.float32) for name, shape in shapes.items()}


def forward(w: Weights, x: Array) -> tuple[Array, Array]:
    features = np.maximum(x @ w["hidden"] + w["hidden.bias"], 0)
    return features, features @ w["output"] + w["output.bias"]


def train(start: Weights, index: int, number: int, steps: int) -> Weights:
    w = {name: tensor.copy() for name, tensor in start.items()}
    shard = np.arange(index, len(LABELS), CLIENTS)
    for batch in np.random.default_rng([index, number]).choice(shard, (steps, 64)):
        x = IMAGES[batch]
        features, scores = forward(w, x)
        slope = np.exp(scores - scores.max(1, keepdims=True))
        slope /= slope.sum(1, keepdims=True)
        slope[np.arange(64), LABELS[batch]] -= 1
        slope *= 0.05 / 64
        hidden_slope = slope @ w["output"].T * (features > 0)
        for name, before, after in [("output", features, slope), ("hidden", x, hidden_slope)]:
            w[name] -= before.T @ after
            w[f"{name}.bias"] -= after.sum(0)
    return w


def accuracy(w: Weights) -> float:
    return float(np.mean(forward(w, TEST_IMAGES)[1].argmax(1) == TEST_LABELS))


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

    settings = {"aggregation": {"strategy": strategy}}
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

    print(f"| Strategy | Clean, % | With {ATTACKERS} attackers, % |\n|---|---|---|")
    for strategy in ["fedavg", "median", "trimmed_mean"]:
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
    IMAGES, LABELS = read("train")
    TEST_IMAGES, TEST_LABELS = read("t10k")
    main()
