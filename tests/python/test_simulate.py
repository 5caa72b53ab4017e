import re
import sys

import numpy as np
import pytest
from harness import PYTHON_ENVIRONMENT, ROOT, call, wait_for

import fedpress

MODEL = {"w": np.zeros(3)}


def add_index(client, index):
    for task in client:
        step = index * task.config.get("scale", 1)
        task.submit({"w": task.weights["w"] + step}, examples=index, metrics={"index": index})


def test_a_simulation_gives_the_weighted_mean_and_the_history():
    result = fedpress.simulate(MODEL, add_index, clients=4, rounds=3, config={"scale": np.int8(3)})
    assert result.weights["w"].tolist() == [3 * 3 * (1 + 4 + 9) / 6] * 3
    assert [entry["clients"] for entry in result.history] == [4, 4, 4]


def test_a_folder_keeps_the_job_for_more_rounds(tmp_path):
    for rounds in (1, 3):
        result = fedpress.simulate(
            MODEL, add_index, clients=2, rounds=rounds, folder=tmp_path / "é"
        )
    assert result.weights["w"].tolist() == [3] * 3


def test_it_runs_under_secure_aggregation():
    secure = {"privacy": {"secure_aggregation": True}}

    def add_a_hundredth(client, index):
        for task in client:
            task.submit({"w": task.weights["w"] + 0.01 * index}, examples=1)

    result = fedpress.simulate(MODEL, add_a_hundredth, clients=4, rounds=2, settings=secure)
    assert result.weights["w"] == pytest.approx(2 * 0.015, rel=0.1)
    assert [entry["clients"] for entry in result.history] == [4, 4]


def test_it_runs_when_each_round_samples_its_clients():
    settings = {
        "job": {"round_timeout": "1s"},
        "privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0, "sampling_rate": 0.5},
    }
    rounds = []

    def take_part(client, index):
        for task in client:
            rounds.append(task.round)
            task.submit(task.weights, examples=1)

    result = fedpress.simulate(MODEL, take_part, clients=10, rounds=3, settings=settings)
    assert len(result.history) == 3
    assert 0 < len(rounds) < 30  # Either end has a chance of 1e-9.


def test_clients_may_count_the_rounds_themselves():
    def two_rounds(client, index):
        for _ in range(2):
            task = client.next_task()
            task.submit({"w": task.weights["w"] + 1}, examples=1)

    assert fedpress.simulate(MODEL, two_rounds, clients=3, rounds=2).weights["w"][0] == 2


def test_one_clients_exception_ends_the_simulation():
    def fail_in_one(client, index):
        add_index(client, index) if index else 1 / 0

    with pytest.raises(ZeroDivisionError):
        fedpress.simulate(MODEL, fail_in_one, clients=3)


def test_a_client_that_leaves_does_not_hang_it():
    with pytest.raises(fedpress.Error, match="round 1 needs 2 clients"):
        fedpress.simulate(MODEL, lambda client, i: i and add_index(client, i), clients=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compression": {"upload": "qant"}}, 'did you mean "quant"'),
        ({"job": {"clients_per_round": 3}}, "needs 3 clients, and there are 2"),
        ({"job": {"config": {"rate": None}}}, "cannot hold"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(fedpress.Error, match=message):
        fedpress.simulate(MODEL, add_index, clients=2, settings=settings)


def test_the_pages_simulation_runs_as_it_is_written(tmp_path):
    page = (ROOT / "docs/python-sdk.md").read_text()
    [code] = [
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "simulate(" in block
    ]
    printed = call(sys.executable, "-c", code, env=PYTHON_ENVIRONMENT, cwd=tmp_path)
    assert float(printed) == pytest.approx(1.5, abs=0.01)


def test_the_server_ends_with_a_killed_simulation(site):
    script = """
import fedpress, os
fedpress.simulate({"w": [1.0]}, lambda *_: os.kill(os.getpid(), 9), clients=1, folder=".")
"""
    assert site.start("-c", script, program=sys.executable, env=PYTHON_ENVIRONMENT).wait(60) == -9
    wait_for(lambda: site.run("status", "simulation.toml").startswith("stopped"))
