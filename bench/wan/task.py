"""What every system trains: the demo's classifier, widened to 2.4 million parameters.

Four devices have Dirichlet(0.5) shards of 4,000 images, and each round is an epoch or more of SGD.
"""

import functools
import os
from pathlib import Path

import demo_task
import numpy as np
from demo_task import BATCH, Array
from safetensors.numpy import save_file

Model = dict[str, Array]

CLIENTS, IMAGES, WIDTH = 4, 4000, 3000
MOST_ROUNDS = 200


def first_model() -> Model:
    return demo_task.first_model(WIDTH)


@functools.cache
def shard_of(client: int) -> Array:
    random = np.random.default_rng(int(os.environ["WAN_SEED"]))
    shares = random.dirichlet([0.5] * CLIENTS, size=10)
    labels = demo_task.read("train")[1][:IMAGES]
    owners = np.array([random.choice(CLIENTS, p=shares[label]) for label in labels])
    return np.flatnonzero(owners == client)


def train(model: Model, client: int, number: int) -> int:
    """Changes the model in place, and returns the number of examples."""
    random = np.random.default_rng([client, number])
    for _ in range(int(os.environ["WAN_EPOCHS"])):
        order = random.permutation(shard_of(client))
        for batch in np.split(order, range(BATCH, len(order), BATCH)):
            demo_task.take_step(model, batch)
    return len(shard_of(client))


def announce(model: Model, number: int) -> None:
    """For a peer's server, once it has a round's mean. The file appears after the line."""
    draft = Path(os.environ["WAN_FOLDER"], "draft")
    with draft.with_name("server.log").open("a") as log:  # A SuperLink keeps what its apps print.
        print(f"round {number}/", file=log)
    save_file(model, draft)
    draft.rename(draft.with_name(f"{number}.safetensors"))
