"""The work that the speed benchmarks give every server, and the model that must come of it.

Client k returns the model plus a constant that differs by client and round, and claims 1 + k % 7
examples. load_client.cc does the same.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

Shapes = tuple[tuple[int, ...], ...]


def _resnet_18() -> Shapes:
    """Its 62 trainable tensors."""

    def convolution(width: int, inputs: int, size: int) -> Shapes:
        return (width, inputs, size, size), (width,), (width,)

    shapes = convolution(64, 3, 7)
    for inputs, width in [(64, 64), (64, 128), (128, 256), (256, 512)]:
        shapes += convolution(width, inputs, 3) + 3 * convolution(width, width, 3)
        if inputs != width:
            shapes += convolution(width, inputs, 1)
    return (*shapes, (1000, 512), (1000,))


def perceptron(inputs: int, width: int) -> Shapes:
    return (width, inputs), (width,), (10, width), (10,)


RESNET_18 = _resnet_18()
MEDIUM_MODEL = perceptron(784, 1260)  # A million parameters.


def step_of(client: int, round_number: int) -> float:
    return 1e-4 * (client + 1 + round_number)


def examples_of(client: int) -> int:
    return 1 + client % 7


@dataclass(frozen=True, kw_only=True)
class Work:
    shapes: Shapes
    clients: int
    rounds: int  # Those that are measured.
    warm_up: int = 2  # Rounds before them, in which clients connect and allocators settle.
    tls: bool = True
    https: bool = False  # fedpress's clients use that door in place of gRPC.
    per_round: int | None = None  # By default, all.
    at_once: int | None = None  # If set, only so many clients exist at a time, each for one task.

    @property
    def all_rounds(self) -> int:
        return self.warm_up + self.rounds

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes))

    def save_first_model(self, path: Path) -> None:
        random = np.random.default_rng(0)
        tensors = {
            f"{index:02}": random.standard_normal(shape, np.float32)
            for index, shape in enumerate(self.shapes)
        }
        save_file(tensors, path)

    def check(self, first: Path, last: Path) -> None:
        """Raises unless each tensor's last row has moved by the rounds' weighted mean steps."""
        clients = range(self.clients)
        weights = list(map(examples_of, clients))
        expected = sum(
            np.average([step_of(client, number + 1) for client in clients], weights=weights)
            for number in range(self.all_rounds)
        )
        with safe_open(first, "numpy") as before, safe_open(last, "numpy") as after:
            for name in before.keys():  # noqa: SIM118 (it is no dictionary)
                last_row = slice(before.get_slice(name).get_shape()[0] - 1, None)
                moved = after.get_slice(name)[last_row] - before.get_slice(name)[last_row]
                if not np.allclose(moved, expected, rtol=0.002, atol=2e-6):
                    raise RuntimeError(f"tensor {name} moved by {moved.mean()}, not {expected}")
