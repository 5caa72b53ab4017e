"""A client whose tasks go from job to job keeps what it holds of each."""

import numpy as np
import pytest
from clients import join
from published import weights_like_a_network
from submitting import model_of, submit

SETTINGS = (
    "\n[compression]\ndownload = 'none'\nupload = 'none'\npatch = 'fp16'\nmin_elements = 1"
    "\n[[layer]]\nmatch = 'w'\nupload = 'topk:rate=0.5'\n[[layer]]\nmatch = 'base'\nrole = 'frozen'"
)


def model(seed):
    large = {name: weights_like_a_network(50_000, seed) for name in ["wide", "base"]}
    return large | {"w": np.zeros(4, np.float32)}


@pytest.mark.parametrize(
    "keeps", ["in memory", pytest.param("in a folder", marks=pytest.mark.fleet), "across runs"]
)
def test_patches_frozen_tensors_and_residuals_outlast_another_jobs_task(site, keeps):
    server = site.serve_plainly(model(1), "name = 'main'\nrounds = 2" + SETTINGS)
    submit(site, "other", "rounds = 2" + SETTINGS, model(2))
    moved = []

    def connect():
        folder = None if keeps == "in memory" else site.folder / "a"
        return join(server, job="*", state_dir=folder, progress=moved.append)

    client = connect()
    scale = {"main": 1, "other": -10}
    for number, job in [(1, "main"), (1, "other"), (2, "main"), (2, "other")]:
        for name in scale:
            site.run("resume" if name == job else "pause", "job.toml", "--job", name)
        if keeps == "across runs":
            client.close()
            client = connect()
        task = client.next_task(timeout=60)
        assert (task.job, task.round) == (job, number)
        weights = task.fetch()
        assert weights["base"].tolist() == model(1 if job == "main" else 2)["base"].tolist()
        assert (moved[-1].bytes_total < 110_000) == (number == 2)
        step = np.array([1, 2, 3, 4], np.float32) * scale[job] * (number == 1)
        assert task.submit(weights | {"w": weights["w"] + step}, examples=1).accepted
    # The first round has the larger half of the step, and the second its residual.
    for job, factor in scale.items():
        assert model_of(site, job, 1)["w"].tolist() == [0, 0, 3 * factor, 4 * factor]
        assert model_of(site, job, 2)["w"].tolist() == [factor * step for step in [1, 2, 3, 4]]
