"""trainer.cc in Python. PYTHONPATH says whose package it uses."""

import sys
from pathlib import Path

import numpy as np
from safetensors import safe_open

import fedpress

folder = Path(sys.argv[1])
change = fedpress.load(folder / "change.safetensors")
examples = int(safe_open(folder / "change.safetensors", "numpy").metadata()["examples"])

with fedpress.Client(
    folder / "credentials.toml", kinds=["train", "evaluate"], state_dir=folder / "state"
) as client:
    for task in client:
        weights = task.fetch(np.float32)
        fedpress.save(weights, folder / f"{task.kind}-{task.round}")
        trained = weights | {name: weights[name] + step for name, step in change.items()}
        assert task.submit(trained, examples=examples, metrics={"size": examples}).accepted
