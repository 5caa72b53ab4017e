"""The count, mean, variance and histogram of five clinics' blood pressures, by secure aggregation.

The server learns the sums over all clinics, and no clinic's own. The first round gives the mean and
the second the squared distances from it, since a sum of plain squares loses digits to a large mean.
"""

import numpy as np
import numpy.typing as npt

import fedpress

CLINICS = 5
EDGES = [-np.inf, 100, 110, 120, 130, 140, 150, 160, np.inf]  # The same at every clinic.


def readings(index: int) -> npt.NDArray[np.float64]:
    """Made-up data, in which NaN is a missing reading."""
    random = np.random.default_rng(index)
    values = random.normal(120 + 4 * index, 15, size=200 * (index + 1))
    return np.where(random.random(len(values)) < 0.05, np.nan, values)


def train(task: fedpress.Task, index: int) -> None:
    values = readings(index)
    values = values[~np.isnan(values)]
    last = task.weights  # The sums of the round before.
    mean = last["total"] / max(last["count"], 1)
    sums = {
        "count": len(values),
        "total": values.sum(),
        "squares": np.square(values - mean).sum(),
        "histogram": np.histogram(values, EDGES)[0],
    }
    task.submit(sums, examples=1)  # Sums are not weighted.


first = {
    "count": np.zeros((), np.int64),
    "total": np.zeros(()),
    "squares": np.zeros(()),
    "histogram": np.zeros(len(EDGES) - 1, np.int64),
}
settings = {"layer": [{"match": "*", "role": "sum"}], "privacy": {"secure_aggregation": True}}
result = fedpress.simulate(first, train=train, clients=CLINICS, rounds=2, settings=settings)
pooled = result.weights
print("count:", pooled["count"])
print("mean:", pooled["total"] / pooled["count"])
print("variance:", pooled["squares"] / (pooled["count"] - 1))
print("histogram:", pooled["histogram"].tolist())
