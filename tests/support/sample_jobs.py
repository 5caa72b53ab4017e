"""The training in the jobs of tests/samples/release-*, for their maker and for their tests.

The stored samples hold the results of these numbers, so they must not change.
"""

import numpy as np

SIZE = 128
FIRST = np.cos(np.arange(SIZE)).astype(np.float32)
EXAMPLES = {"a": 1, "b": 3, "c": 2, "d": 4}


def change(name, number):
    """What that client adds to "w" in that round."""
    return np.sin(np.arange(SIZE) * (number + 0.3) + ord(name)).astype(np.float32)


def trained(task, name):
    return {"w": task.weights["w"] + change(name, task.round)}


def contribute(client, name):
    """Trains in the next round, and returns the receipt."""
    task = client.next_task(timeout=60)
    return task.submit(trained(task, name), examples=EXAMPLES[name], timeout=120)


def evaluate(client, score):
    task = client.next_task(timeout=60)
    assert task.kind == "evaluate"
    task.fetch()
    assert task.submit(examples=1, metrics={"score": score}).accepted


# Two directions and some spikes, so that `lowrank` has both factors and a rest.
_index = np.arange(40 * 60).reshape(40, 60)
BUDGET_STEP = (np.sin(_index / 7) + (_index % 97 == 0) + np.sin(_index**2) / 20).astype(np.float32)
