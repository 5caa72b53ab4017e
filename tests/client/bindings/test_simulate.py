import re
import socket
import sys
import threading
import time

import numpy as np
import pytest
from faulty_disk import FaultyDisk
from harness import PYTHON_ENVIRONMENT, ROOT, call, wait_for

import fedpress

pytestmark = pytest.mark.timeout(120)  # A wait that simulate fails to notice lasts ten minutes.
MODEL = {"w": np.zeros(3)}
BOTH_KINDS = {"kinds": ["train", "evaluate"]}


@pytest.fixture
def impatient(monkeypatch):
    """For waits that never end, where haste cannot lead to a wrong verdict."""
    monkeypatch.setattr("fedpress._stall_watch._PATIENCE_SECONDS", 0.2)


def external(script, **more):
    command = [sys.executable, "-S", "-c", script]
    return {"aggregation": {"strategy": "external", "command": command, **more}}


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


def test_an_exception_ends_it_though_another_client_waits_for_that_one(monkeypatch, caplog):
    monkeypatch.setattr("fedpress._on_threads._PARTING_SECONDS", 0.1)
    never = threading.Event()
    with pytest.raises(ZeroDivisionError):
        fedpress.simulate(MODEL, lambda _, index: never.wait(200) if index else 1 / 0, clients=2)
    never.set()
    assert "run_client still runs for client-1" in caplog.text


def check_in_now_and_then(client, index):
    while not (answer := client.check_in()).finished:
        if answer.task:
            answer.task.submit(answer.task.weights, examples=1)
        time.sleep(0.05)


@pytest.mark.parametrize("stay", [add_index, check_in_now_and_then])
@pytest.mark.parametrize("leave", [lambda client: None, fedpress.Client.next_task])
def test_a_client_that_leaves_does_not_hang_it(impatient, stay, leave):
    with pytest.raises(fedpress.Error, match=r"round 1 needs 2 clients.*returned for all but 1"):
        fedpress.simulate(MODEL, lambda c, i: stay(c, i) if i else leave(c), clients=2)


def test_a_slow_client_is_waited_for_after_the_others_have_done():
    def one_round(client, index):
        task = client.next_task()
        time.sleep(4 * index)
        task.submit(task.weights, examples=1)

    assert fedpress.simulate(MODEL, one_round, clients=2, rounds=1).history[0]["clients"] == 2


def test_a_client_that_never_delivers_is_named(impatient, monkeypatch, caplog):
    monkeypatch.setattr("fedpress._stall_watch._UNDELIVERED_BEFORE_WARNING", 1)
    monkeypatch.setattr("fedpress._stall_watch._UNDELIVERED_BEFORE_ERROR", 2)

    def forget_to_submit(client, index):
        for task in client:
            if index:
                task.submit(task.weights, examples=1)

    with pytest.raises(fedpress.Error, match="client-0 takes its tasks again and again"):
        fedpress.simulate(MODEL, forget_to_submit, clients=2)
    assert "and delivered none" in caplog.text


@pytest.mark.parametrize("retries", [False, True])
def test_a_requirement_that_no_client_meets_is_named(impatient, retries):
    def run(client, index):
        while True:
            try:
                return add_index(client, index)
            except fedpress.Error as error:
                if not retries or error.code == "cancelled":
                    raise
                time.sleep(0.05)

    with pytest.raises(fedpress.Error, match="region"):
        fedpress.simulate(
            MODEL, run, clients=2, settings={"selection": {"require": {"region": "eu"}}}
        )


def test_clients_that_only_evaluate_do_not_hang_it(impatient):
    options = {"settings": {"evaluation": {"clients": 1}}, "client_options": {"kinds": "evaluate"}}
    with pytest.raises(fedpress.Error, match='lacks "train"'):
        fedpress.simulate(MODEL, add_index, clients=1, **options)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (external("1 / 0"), "ZeroDivisionError"),
        (external("pass"), "next.safetensors"),
        (external("import time; time.sleep(200)", command_timeout="100ms"), "within its timeout"),
    ],
)
def test_a_rule_that_keeps_failing_ends_it(settings, cause):
    with pytest.raises(fedpress.Error, match=f"3 times: aggregation.command.*{cause}"):
        fedpress.simulate(MODEL, add_index, clients=2, settings=settings)


def test_a_rule_may_fail_once_in_every_round():
    script = """
import json, pathlib, shutil, sys
folder = pathlib.Path(sys.argv[1])
tried = pathlib.Path(str(json.loads((folder / "round.json").read_text())["round"]))
if not tried.exists():
    sys.exit(tried.touch() or 1)
shutil.copy(folder / "model.safetensors", folder / "next.safetensors")
"""
    result = fedpress.simulate(MODEL, add_index, clients=2, rounds=3, settings=external(script))
    assert len(result.history) == 3


def test_a_server_that_dies_ends_it():
    kill = "import os; os.kill(os.getppid(), 9)"
    with pytest.raises(fedpress.Error, match="the server has stopped: it was killed by signal 9"):
        fedpress.simulate(MODEL, add_index, clients=2, settings=external(kill))


def test_a_full_disk_ends_it(site, impatient, monkeypatch):
    disk = FaultyDisk(site)
    for name, value in disk.environment().items():
        monkeypatch.setenv(name, value)

    def fill_the_disk(client, index):
        task = client.next_task()
        weights = task.weights
        with disk.failing("full"):
            task.submit(weights, examples=1)

    with pytest.raises(fedpress.Error, match=r"the state folder: .*No space left"):
        fedpress.simulate(MODEL, fill_the_disk, clients=1, folder=site.folder)


def test_a_server_that_cannot_lead_ends_it(monkeypatch):
    monkeypatch.setattr("fedpress._local_server._PATIENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {"cluster": {"etcd": [f"127.0.0.1:{silent.getsockname()[1]}"], "lease": "2s"}}
        with pytest.raises(fedpress.Error, match=r"standing by: .*etcd"):
            fedpress.simulate(MODEL, add_index, clients=1, settings=settings)


@pytest.mark.parametrize(
    ("wanted", "options", "evaluators", "warning"),
    [(2, {}, 0, "no client will evaluate"), (5, BOTH_KINDS, 2, "evaluation.clients is 5")],
)
def test_it_does_not_wait_for_evaluators_that_it_lacks(
    wanted, options, evaluators, warning, caplog
):
    settings = {"evaluation": {"clients": wanted, "every": 1}}
    result = fedpress.simulate(
        MODEL, add_index, clients=2, rounds=2, settings=settings, client_options=options
    )
    assert [entry["evaluation"]["clients"] for entry in result.history] == [evaluators] * 2
    assert warning in caplog.text


def test_an_evaluation_ends_with_what_it_has_once_all_have_left(impatient):
    def run(client, index):
        for _ in range(1 + index):
            task = client.next_task()
            task.submit(task.weights, examples=1, metrics={"index": index})

    options = {"settings": {"evaluation": {"clients": 2}}, "client_options": BOTH_KINDS}
    [entry] = fedpress.simulate(MODEL, run, clients=2, rounds=1, **options).history
    assert entry["evaluation"]["metrics"] == {"index": 1}


def test_the_draw_does_not_wait_for_more_clients_than_there_are():
    settings = {"selection": {"min_waiting": 3}}
    assert (
        len(fedpress.simulate(MODEL, add_index, clients=2, rounds=2, settings=settings).history)
        == 2
    )


def test_a_wait_that_only_a_timeout_will_end_is_warned_of(impatient, caplog):
    def run(client, index):
        task = client.next_task()
        task.submit(task.weights, examples=1)
        client.check_in()
        wait_for(lambda: "no client is at work, but round 1 waits for 2 more" in caplog.text)
        raise InterruptedError

    settings = {"job": {"clients_per_round": 3, "min_clients": 1}}
    with pytest.raises(InterruptedError):
        fedpress.simulate(MODEL, run, clients=1, settings=settings)
    assert "job.round_timeout" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compression": {"upload": "qant"}}, 'did you mean "quant"'),
        ({"job": {"clients_per_round": 3}}, "needs 3 clients, and there are 2"),
        ({"rounds": 3}, "expected tables of the job file, got 'rounds'"),
        ({"job": {"config": {"rate": None}}}, "cannot hold"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(fedpress.Error, match=message):
        fedpress.simulate(MODEL, add_index, clients=2, settings=settings)


def test_the_pages_simulation_runs_as_it_is_written(tmp_path):
    code = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/guides/simulation.md").read_text(), re.S
    )[1]
    printed = call(sys.executable, "-c", code, env=PYTHON_ENVIRONMENT, cwd=tmp_path)
    assert 1 < float(printed) < 2  # The mean of the clients' targets is 1.5.


def test_the_server_ends_with_a_killed_simulation(site):
    script = """
import fedpress, os
fedpress.simulate({"w": [1.0]}, lambda *_: os.kill(os.getpid(), 9), clients=1, folder=".")
"""
    assert site.start("-c", script, program=sys.executable, env=PYTHON_ENVIRONMENT).wait(60) == -9
    wait_for(lambda: site.run("status", "simulation.toml").startswith("stopped"))
