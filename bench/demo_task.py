"""The demo's task in NumPy: a 784-200-10 classifier, and one epoch on a shard of Fashion-MNIST."""

import functools
import gzip
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DATA = "/usr/share/datasets/fashion-mnist"
EXAMPLES, RATE, BATCH = 60_000, 0.05, 64


@functools.cache
def read(part: str) -> tuple[Array, Array]:
    with gzip.open(f"{DATA}/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(f"{DATA}/{part}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), np.uint8, offset=8)


def first_model(width: int = 200) -> dict[str, Array]:
    random = np.random.default_rng(0)
    model = {}
    for name, inputs, outputs in [("hidden", 784, width), ("output", width, 10)]:
        model[f"{name}.weight"] = random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype(
            np.float32
        )
        model[f"{name}.bias"] = np.zeros(outputs, np.float32)
    return model


def forward(model: dict[str, Array], images: Array) -> tuple[Array, Array]:
    features = np.maximum(images @ model["hidden.weight"] + model["hidden.bias"], 0)
    return features, features @ model["output.weight"] + model["output.bias"]


def take_step(model: dict[str, Array], examples: Array) -> None:
    """One step of SGD, in place, on these examples of the training set."""
    pixels, labels = read("train")
    images = pixels[examples] / np.float32(255)
    features, scores = forward(model, images)
    step = np.exp(scores - scores.max(1, keepdims=True))
    step /= step.sum(1, keepdims=True)
    step[np.arange(len(examples)), labels[examples]] -= 1
    step *= np.float32(RATE / BATCH)
    hidden_step = (features > 0) * (step @ model["output.weight"].T)
    for name, inputs, change in [("output", features, step), ("hidden", images, hidden_step)]:
        model[f"{name}.weight"] -= inputs.T @ change
        model[f"{name}.bias"] -= change.sum(0)


def train_epoch(model: dict[str, Array], shard: int, shards: int, number: int) -> int:
    """Changes the model in place, and returns the number of examples."""
    order = np.random.default_rng([shard, number]).permutation(range(shard, EXAMPLES, shards))
    for batch in np.split(order, range(BATCH, len(order), BATCH)):
        take_step(model, batch)
    return len(order)


def accuracy(model: dict[str, Array]) -> float:
    pixels, labels = read("t10k")
    return float((forward(model, pixels / np.float32(255))[1].argmax(1) == labels).mean())
