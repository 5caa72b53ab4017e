"""The training in the jobs of tests/samples, for their makers and for their tests.

The stored samples hold the results of these numbers, so they must not change.
"""

import numpy as np
from clients import join
from harness import Site, call

SIZE = 128
FIRST = np.cos(np.arange(SIZE)).astype(np.float32)
EXAMPLES = {"a": 1, "b": 3, "c": 2, "d": 4}
LARGE = np.tile(FIRST, 2**13)  # Six frames.
LOSSLESS = "[compression]\nmin_elements = 1\ndownload = 'none'\nupload = 'none'\n"
INSISTING = {"kinds": ["train", "evaluate"], "require_secure_aggregation": True}


def make_sample(recipe, folder):
    folder.mkdir(parents=True)
    site = Site(folder)
    try:
        recipe(site)
    finally:
        site.stop()
    for pattern in ["*.log", "export.safetensors", "**/LOCK", "**/live.json"]:
        for leftover in folder.glob(pattern):
            leftover.unlink()
    call("find", folder, "-type", "d", "-empty", "-delete")  # Git would not keep them.


def serve(site, job, settings="", model=None):
    server = site.serve_plainly(model or {"w": FIRST}, job, settings)
    site.edit_job(server.address, "127.0.0.1:0")
    return server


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


def drawn_among(server):
    """Those of 32 clients that get a task when they ask."""
    return [name for name in map(str, range(32)) if join(server, name).check_in().task]


# Two directions and some spikes, so that `lowrank` has both factors and a rest.
_index = np.arange(40 * 60).reshape(40, 60)
BUDGET_STEP = (np.sin(_index / 7) + (_index % 97 == 0) + np.sin(_index**2) / 20).astype(np.float32)
