"""`simulate(train=...)`. Its functions are made within tests, so that workers get them whole."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from harness import PYTHON_ENVIRONMENT, wait_for

import fedpress

pytestmark = pytest.mark.timeout(120)
MODEL = {"w": np.zeros(3)}
SECURE = {"privacy": {"secure_aggregation": True, "bits": 16}}


def adding_index():
    def train(task, index):
        task.submit({"w": task.weights["w"] + index}, examples=1, metrics={"index": index})

    return train


def on_threads(train=None, model=MODEL, **arguments):
    """For tests of what does not depend on where a task runs; a process takes a while to start."""
    with ThreadPoolExecutor(2) as executor:
        return fedpress.simulate(
            model, train=train or adding_index(), executor=executor, workers=2, **arguments
        )


def cohorts(folder, site):
    rounds = json.loads(site.run("status", folder / "simulation.toml", "--json"))["round"]
    records = [
        json.loads(site.run("status", folder / "simulation.toml", "--json", "--round", n + 1))
        for n in range(rounds)
    ]
    return [
        [
            (int(client["name"][7:]), client["staleness"])
            for client in record["participants"]
            if client["outcome"] == "accepted"
        ]
        for record in records
    ]


def noisy_training():
    cache = []

    def train(task, index):
        if not cache:  # As a model that is built once in each worker.
            cache.append(np.random.rand(5))
        w = task.weights["w"]
        task.state["seen"] = task.state.get("seen", 0) + np.random.rand()
        task.submit({"w": w + np.random.randn(w.size) * task.state["seen"]}, examples=1 + index)

    return train


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": {"budget_bits": 1.0}},
        {"aggregation": {"strategy": "fedbuff", "concurrency": 5}},
    ],
)
def test_a_seed_gives_the_same_bits_for_any_number_of_workers(settings):
    def run(workers, seed):
        model = {"w": np.zeros(5000, np.float32)}
        arguments = {"clients": 8, "clients_per_round": 3, "rounds": 5, "settings": settings}
        result = fedpress.simulate(
            model, train=noisy_training(), workers=workers, seed=seed, **arguments
        )
        return result.weights["w"].tobytes()

    assert run(1, 7) == run(3, 7) != run(1, 8)


def test_a_run_that_fails_and_is_resumed_gives_the_bits_of_one_that_does_not(tmp_path):
    noisy, mark = noisy_training(), tmp_path / "failed"

    def fail_once(task, index):
        noisy(task, index)
        if task.round == 3 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    model = {"w": np.zeros(5000, np.float32)}
    arguments = {"clients": 4, "clients_per_round": 3, "rounds": 4, "workers": 1}
    with pytest.raises(fedpress.Error, match=r"the worker of client-\d, in round 3 has died"):
        fedpress.simulate(model, train=fail_once, folder=tmp_path / "job", **arguments)
    resumed = fedpress.simulate(model, train=fail_once, folder=tmp_path / "job", **arguments)
    whole = fedpress.simulate(model, train=noisy, **arguments)
    assert resumed.weights["w"].tobytes() == whole.weights["w"].tobytes()


def test_both_kinds_of_simulation_draw_the_same_clients_from_a_seed(tmp_path, site):
    def run_client(client, index):
        time.sleep(0.03 * index)
        for task in client:
            adding_index()(task, index)

    arguments = {"clients": 10, "clients_per_round": 3, "rounds": 4, "seed": 7}
    fedpress.simulate(MODEL, run_client, folder=tmp_path / "threads", **arguments)
    led = on_threads(folder=tmp_path / "led", **arguments)
    drawn = cohorts(tmp_path / "led", site)
    assert drawn == cohorts(tmp_path / "threads", site)
    assert len(set(map(tuple, drawn))) > 1
    assert led.weights["w"] == pytest.approx(
        sum(index for cohort in drawn for index, _ in cohort) / 3
    )


def test_an_exception_comes_with_its_client_and_its_traceback():
    class Unrebuildable(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def load_data(index):
        if index == 1:
            raise KeyError("no such shard")

    def train(task, index):
        load_data(index)
        adding_index()(task, index)

    def train_oddly(task, index):
        raise Unrebuildable("odd", 2)

    with pytest.raises(KeyError, match="no such shard") as caught:
        on_threads(train, clients=2)
    assert "client-1, in round 1" in str(caught.value.__cause__)
    assert "in load_data" in str(caught.value.__cause__)
    with pytest.raises(fedpress.Error, match="Unrebuildable: odd"):
        on_threads(train_oddly, clients=1)
    with pytest.raises(fedpress.Error, match=r"returned without task\.submit"):
        on_threads(lambda task, index: None, clients=1)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_guard_and_leaves_no_process_when_it_is_ended(site, ending):
    (site.folder / "study.py").write_text("""
import pathlib, signal, time, fedpress
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
def train(task, index):
    pathlib.Path(f"busy-{index}").touch()
    time.sleep(200)
fedpress.simulate({"w": [0.0]}, train=train, clients=2, workers=2, folder="job")
""")
    study = site.start("study.py", program=sys.executable, env=PYTHON_ENVIRONMENT)
    wait_for(lambda: len(list(site.folder.glob("busy-*"))) == 2)
    children = psutil.Process(study.pid).children(recursive=True)
    study.send_signal(ending)
    assert study.wait(60) == -ending

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, children)))


def test_a_scripts_cached_function_runs_once_in_a_worker_which_can_fork(site):
    (site.folder / "study.py").write_text("""
import functools, multiprocessing, fedpress
@functools.cache
def data():
    print("loading", flush=True)
    return [1.0]
def train(task, index):
    loader = multiprocessing.Process(target=data)
    task.submit({"w": task.weights["w"] + data()}, examples=1)
    loader.start()
    loader.join()
    assert loader.exitcode == 0
print(fedpress.simulate({"w": [0.0]}, train=train, clients=2, rounds=2, workers=1).weights["w"])
""")
    printed = site.run("study.py", program=sys.executable, env=PYTHON_ENVIRONMENT)
    assert printed.split() == ["loading", "[2.]"]


def test_a_function_of_the_other_kind_is_told_where_it_belongs():
    with pytest.raises(fedpress.Error, match="run_client="):
        on_threads(lambda client, index: list(client), clients=1)
    with pytest.raises(AttributeError, match="train="):
        fedpress.simulate(MODEL, adding_index(), clients=1)


def test_each_worker_sees_its_own_device(monkeypatch):
    def train(task, index):
        task.submit(task.weights, examples=1, metrics={os.environ["CUDA_VISIBLE_DEVICES"]: 1})

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    result = fedpress.simulate(MODEL, train=train, clients=2, rounds=1, devices=[0, "cuda:2"])
    assert result.history[0]["metrics"].keys() == {"4", "6"}
    with pytest.raises(fedpress.Error, match="there is no 3"):
        fedpress.simulate(MODEL, train=train, clients=2, devices=[3])


def test_a_place_that_is_given_back_goes_to_the_next_in_the_draw():
    def only_odd(task, index):
        task.submit(task.weights, examples=index) if index % 2 else task.give_back()

    result = on_threads(only_odd, clients=6, clients_per_round=3, rounds=2)
    assert [entry["examples"] for entry in result.history] == [9, 9]
    fewer = on_threads(only_odd, clients=6, rounds=1, settings={"job": {"min_clients": 2}})
    assert fewer.history[0]["clients"] == 3
    with pytest.raises(fedpress.Error, match="round 1 needs 4 updates, and has 3"):
        on_threads(only_odd, clients=6, clients_per_round=4)


def test_a_secure_round_has_more_clients_than_there_are_workers():
    def train(task, index):
        task.state["tasks"] = task.state.get("tasks", 0) + 1
        task.submit({"w": task.weights["w"] + index * task.state["tasks"]}, examples=1)

    result = fedpress.simulate(MODEL, train=train, clients=5, rounds=2, workers=1, settings=SECURE)
    assert result.weights["w"] == pytest.approx(2 + 4, abs=1e-3)
    assert [entry["secure"]["cohort"] for entry in result.history] == [5, 5]


def test_a_sampled_round_takes_those_who_are_drawn_and_no_real_time():
    privacy = {"clip_norm": 1.0, "noise_multiplier": 1.0, "sampling_rate": 0.2}
    result = on_threads(
        clients=40, rounds=3, settings={"privacy": privacy}, conditions=fedpress.Conditions()
    )
    assert (
        0 < sum(entry["clients"] for entry in result.history) < 60
    )  # Either end has a chance of 1e-11.
    assert [entry["simulated_seconds"] for entry in result.history] == [600, 1200, 1800]


def test_each_sites_evaluation_is_in_the_result():
    def train(task, index):
        task.submit(
            {"w": task.weights["w"] + 1},
            examples=index + 1,
            metrics={"gap": task.weights["w"][0] - index},
        )

    with pytest.warns(UserWarning, match="submitted weights for a task whose kind is 'evaluate'"):
        result = on_threads(
            train,
            clients=3,
            clients_per_round=1,
            rounds=2,
            settings={"evaluation": {"clients": 3, "every": 1}},
        )
    table = result.site_table()
    assert table.loc[2].to_dict("index") == {
        f"client-{index}": {"gap": 2 - index, "examples": index + 1} for index in range(3)
    }
    assert list(result.table()["evaluation.gap"]) == pytest.approx([1 - 8 / 6, 2 - 8 / 6])


def test_simulated_time_is_that_of_the_slowest_link_for_the_bytes_that_moved(tmp_path):
    def conditions(index):
        return fedpress.Conditions(
            down_mbps=8 / (1 + index), up_mbps=0.8, latency=0.1, train_seconds=5
        )

    def run(rounds):
        model = {"w": np.zeros(100_000, np.float32)}
        return on_threads(
            model=model,
            clients=2,
            rounds=rounds,
            conditions=conditions,
            folder=tmp_path,
            evaluate=lambda weights: {"w": weights["w"][0]},
            on_round=lambda ended: heard.append(ended.entry["simulated_seconds"]),
        )

    heard = []
    run(1)
    result = run(3)
    seconds = [
        0.3 + 5 + entry["bytes_down"] / 2 / 0.5e6 + entry["bytes_up"] / 2 / 0.1e6
        for entry in result.history
    ]
    assert heard == [entry["simulated_seconds"] for entry in result.history]
    assert heard == pytest.approx(np.cumsum(seconds), rel=0.15)
    assert result.time_to("w", 0.9) == heard[1]
    assert result.time_to("w", 2) is None


def slow_by_index(index):
    return fedpress.Conditions(train_seconds=10 * (1 + index))


@pytest.mark.parametrize(
    ("settings", "clients", "seconds"),
    [
        ({}, 4, 40),
        ({"job": {"clients_per_round": 2}, "selection": {"extra_clients": 2}}, 2, 20),
        ({"job": {"min_clients": 1, "round_timeout": "35s"}}, 3, 35),
        ({"job": {"min_clients": 3, "round_timeout": "5s"}}, 3, 30),
        ({"job": {"min_clients": 1, "grace": "12s"}}, 2, 22),
    ],
)
def test_the_jobs_rules_close_a_round_on_the_simulated_clock(settings, clients, seconds):
    [entry] = on_threads(clients=4, rounds=1, settings=settings, conditions=slow_by_index).history
    assert (entry["clients"], entry["simulated_seconds"]) == (clients, seconds)
    assert entry["metrics"]["index"] == (clients - 1) / 2


def test_a_drop_out_costs_its_lease_and_its_place_goes_out_again():
    conditions = fedpress.Conditions(train_seconds=1, dropout=0.5)
    result = on_threads(
        clients=3,
        clients_per_round=1,
        rounds=40,
        conditions=conditions,
        settings={"job": {"task_lease": "100s"}},
    )
    drop_outs, rest = divmod(result.history[-1]["simulated_seconds"], 100)
    assert rest == 40
    assert 15 < drop_outs < 80  # The mean is 40, and the seed is fixed.


def test_asynchronous_updates_arrive_in_simulated_order(tmp_path, site):
    def conditions(index):
        return fedpress.Conditions(train_seconds=[10, 25, 1000][index])

    settings = {"aggregation": {"strategy": "fedbuff", "concurrency": 3, "max_staleness": 2}}
    result = on_threads(
        clients=3,
        clients_per_round=1,
        rounds=5,
        settings=settings,
        conditions=conditions,
        folder=tmp_path,
    )
    assert cohorts(tmp_path, site) == [[(0, 0)], [(0, 0)], [(1, 2)], [(0, 1)], [(0, 0)]]
    assert [entry["simulated_seconds"] for entry in result.history] == [10, 20, 25, 30, 40]


def test_with_a_host_the_clients_have_certificates(tmp_path, site):
    on_threads(clients=2, rounds=2, host="127.0.0.2", folder=tmp_path, settings=SECURE)
    record = json.loads(site.run("status", tmp_path / "simulation.toml", "--json", "--round", 2))
    assert [len(client["certificate"]) for client in record["participants"]] == [64, 64]


def test_progress_is_shown_on_request(capsys):
    on_threads(clients=1, rounds=2, progress=True, evaluate=lambda weights: {"accuracy": 0.75})
    assert "2/2" in (shown := capsys.readouterr().err)
    assert "accuracy 0.75" in shown
    on_threads(clients=1, rounds=1)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": None}, "either train= or run_client"),
        ({"train": None, "run_client": print, "workers": 2}, "workers= needs train="),
        ({"workers": 0}, "workers: expected 1 or more"),
        ({"devices": "cuda"}, "devices: expected a list"),
        ({"conditions": 10}, r"expected fedpress\.Conditions"),
        ({"client_options": {"state_dir": "x"}}, "the simulation sets state_dir"),
        ({"settings": {"selection": {"min_gap": "1s"}}}, "min_gap goes by the real clock"),
        ({"evaluate": {"loss": 1}}, "evaluate: expected a function"),
        ({"clients_per_round": "1"}, "clients_per_round"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(fedpress.Error, match=message):
        fedpress.simulate(MODEL, **({"train": adding_index(), "clients": 2} | arguments))
