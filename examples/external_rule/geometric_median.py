"""A rule of one's own: the geometric median of the updates, with momentum.

[aggregation]
strategy = "external"
command = ["python3", "geometric_median.py"]
"""

import json
import sys
from pathlib import Path

import numpy as np

import fedpress

MOMENTUM = 0.5

folder = Path(sys.argv[1])
model = fedpress.load(folder / "model.safetensors")
updates = json.loads((folder / "round.json").read_text())["updates"]
files = [fedpress.load(folder / update["file"]) for update in updates]
points = np.array([np.concatenate([file[name].ravel() for name in model]) for file in files], float)

# Weiszfeld's iteration.
median = np.median(points, axis=0)
for _ in range(50):
    distances = np.linalg.norm(points - median, axis=1)
    median = np.average(points, axis=0, weights=1 / np.maximum(distances, 1e-12))

saved = folder / "state/velocity.npy"
velocity = median + MOMENTUM * np.load(saved) if saved.exists() else median
np.save(saved, velocity)

steps = np.split(velocity, np.cumsum([tensor.size for tensor in model.values()])[:-1])
for name, step in zip(model, steps, strict=True):
    model[name] = model[name] + step.reshape(model[name].shape)
fedpress.save(model, folder / "next.safetensors")
