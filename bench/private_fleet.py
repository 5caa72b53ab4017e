"""A fleet of 3,000 devices with 20 images each, which trains a linear classifier privately."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from demo_task import Array, read

import fedpress

CLIENTS = 3000


@dataclass(frozen=True)
class Outcome:
    accuracy: float
    epsilon: float | None
    ring_bits: int | None  # What a masked value takes.


@functools.cache
def examples(part: str) -> tuple[Array, Array]:
    """Roughly centred, and with a last feature of 1 for the bias."""
    pixels, labels = read(part)
    features = pixels / np.float32(127.5) - np.float32(0.57)
    return np.hstack([features, np.ones((len(pixels), 1), np.float32)]), labels


def train(task: fedpress.Task, index: int) -> None:
    """One step on all its images. Its norm is 1, so clipping changes nothing."""
    features, labels = (part[index::CLIENTS] for part in examples("train"))
    scores = features @ task.weights["w"]
    chances = np.exp(scores - scores.max(1, keepdims=True))
    step = features.T @ (np.eye(10, dtype=np.float32)[labels] - chances / chances.sum(1)[:, None])
    task.submit({"w": task.weights["w"] + step / max(np.linalg.norm(step), 1e-9)}, examples=1)


def run(tables: dict[str, Any], seed: int) -> Outcome:
    first = {"w": np.zeros((785, 10), np.float32)}
    result = fedpress.simulate(first, train=train, clients=CLIENTS, seed=seed, settings=tables)
    features, labels = examples("t10k")
    last = result.history[-1]
    return Outcome(
        accuracy=100 * float(((features @ result.weights["w"]).argmax(1) == labels).mean()),
        epsilon=last.get("epsilon"),
        ring_bits=last.get("secure", {}).get("ring_bits"),
    )
