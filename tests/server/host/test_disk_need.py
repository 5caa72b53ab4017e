"""What start-up says that a job needs, against what its folder comes to hold."""

import json
import re

import numpy as np
import pytest
from clients import join
from harness import wait_for
from safetensors.numpy import save_file

MOST_METRICS = {f"{number:0128}": -1.2345678901234567e-100 for number in range(256)}
FEW = {"w": np.zeros(4, np.float32)}
MANY = {f"{'block.' * 20}{number}": np.zeros((2, 2), np.float32) for number in range(3000)}
EVALUATION = "[evaluation]\nevery = 1\nclients = 2\ncommand = ['sh', '-c', 'cat printed']"


@pytest.mark.parametrize(
    ("model", "notes", "job", "metrics"),
    [
        pytest.param(FEW, None, "rounds = 25", MOST_METRICS, id="metrics"),
        pytest.param(FEW, None, f"rounds = 8\n{EVALUATION}", MOST_METRICS, id="evaluations"),
        pytest.param(MANY, None, "rounds = 3", {}, id="tensors"),
        pytest.param(MANY, None, "rounds = 3\n[aggregation]\nstrategy = 'fedadam'", {}, id="state"),
        pytest.param(FEW, {"card": "é\n" * 10**6}, "rounds = 1", {}, id="metadata"),
    ],
)
def test_the_stated_need_covers_the_folder_and_is_not_far_above_it(
    site, model, notes, job, metrics
):
    save_file(model, site.folder / "model.safetensors", notes)
    (site.folder / "printed").write_text(json.dumps(metrics))
    server = site.serve_plainly(None, f"clients_per_round = 2\n{job}")
    clients = [join(server, name, kinds=["train", "evaluate"]) for name in "ab"]
    while all(tasks := [client.next_task(timeout=60) for client in clients]):
        for task in tasks:
            task.submit(task.weights, examples=1, metrics=metrics)
    wait_for(lambda: "the job is finished" in server.log())
    used = sum(path.stat().st_blocks * 512 for path in (site.folder / "state").rglob("*"))
    need = float(re.search(r"needs up to (\S+) MB", server.log())[1]) * 1e6
    print(f"{need / 1e6} MB stated, {used / 1e6:.2f} MB used")
    assert used <= need <= 2.5 * used
