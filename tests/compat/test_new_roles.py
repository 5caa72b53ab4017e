"""A release's client knows sums and payloads only as buffers."""

import sys

import numpy as np
import pytest
from harness import call

pytestmark = pytest.mark.compat

MODEL = {"w": np.zeros(2), "counts": np.array([0, 0])}
JOB = "rounds = 1\nclients_per_round = 2\n[[layer]]\nmatch = 'counts'\nrole = 'sum'\n"
APP = """
import sys, fedpress
try:
    task = fedpress.Client(server=sys.argv[1], name=sys.argv[2], insecure=True).next_task()
    task.submit(task.weights | {"counts": [1, int(sys.argv[2])]}, examples=int(sys.argv[2]))
except fedpress.Error as error:
    print(error)
"""


def test_its_counts_are_summed(site, release):
    server = site.serve_plainly(MODEL, JOB)
    for name in ("3", "4"):
        assert call(sys.executable, "-c", APP, server.address, name, env=release.environment) == ""
    assert list(site.model_after(1)["counts"]) == [2, 7]


def test_a_secure_job_with_sums_refuses_it(site, release):
    server = site.serve_plainly(MODEL, JOB + "[privacy]\nsecure_aggregation = true")
    assert "secure_sums" in call(
        sys.executable, "-c", APP, server.address, 1, env=release.environment
    )
