"""Fits y = slope * x + offset to this site's points. The model is one F32[2] tensor, "line"."""

import sys

import numpy as np

import fedpress

points = np.array([[1.0, 3.0], [-1.0, -1.0]])

with fedpress.Client(sys.argv[1] if len(sys.argv) > 1 else "site.toml") as client:
    for task in client:
        line = task.weights["line"]
        for x, y in points:
            error = line[0] * x + line[1] - y
            line = line - task.config["learning_rate"] * error * np.array([x, 1.0])
        receipt = task.submit({"line": line}, examples=len(points), metrics={"loss": error**2})
        if not receipt.accepted:
            print(receipt.reason)
