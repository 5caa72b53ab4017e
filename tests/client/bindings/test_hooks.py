"""The server's hooks, in a simulation and in a deployed job."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from harness import free_port, wait_for
from safetensors.numpy import save_file

import fedpress

pytestmark = pytest.mark.timeout(120)
MODEL = {"w": np.zeros(3)}


def add_step(client, index):
    for task in client:
        step = task.config.get("step", 1) * (1 + index)
        task.submit(task.weights | {"w": task.weights["w"] + step}, examples=1 + index)


def simulate(model=MODEL, **arguments):
    return fedpress.simulate(model, add_step, **({"clients": 1, "rounds": 4} | arguments))


def test_evaluate_gets_what_an_export_has_and_chooses_the_best_model():
    model = MODEL | {
        "half": np.full(2, 0.1, ml_dtypes.bfloat16),
        "base": np.ones(2, np.int8),
        "own": np.ones(1),
    }
    layers = [
        {"match": "base", "role": "frozen"},
        {"match": "own", "role": "local"},
        {"match": "tied", "same_as": "half"},
    ]
    seen = []

    def evaluate(weights):
        seen.append(weights)
        return {"gap": abs(weights["w"][0] - 2.2), "undefined": np.nan}

    evaluation = {"best": "gap", "goal": "min", "patience": 2}
    result = simulate(
        model, rounds=9, evaluate=evaluate, settings={"layer": layers, "evaluation": evaluation}
    )
    assert (result.best_round, len(result.history)) == (2, 4)
    for given, exported in [(seen[1], result.best_weights), (seen[3], result.weights)]:
        assert {name: (a.dtype, a.tobytes()) for name, a in given.items()} == {
            name: (a.dtype, a.tobytes()) for name, a in exported.items()
        }
    assert 'no finite value for "undefined"' in result.history[0]["evaluation"]["warning"]


def test_aggregate_gets_each_update_and_keeps_its_state_across_calls(tmp_path):
    def largest_times_round(weights, updates):
        assert [(u.client, u.weight) for u in updates] == [("client-0", 1), ("client-1", 2)]
        count = updates.state_dir / "count"
        count.write_text(count.read_text() + "x" if count.exists() else "x")
        assert len(count.read_text()) == updates.round
        return {"w": weights["w"] + updates.round * np.max([u.change["w"] for u in updates], 0)}

    for rounds in (1, 3):
        result = simulate(clients=2, rounds=rounds, aggregate=largest_times_round, folder=tmp_path)
    assert list(result.weights["w"]) == [2 * (1 + 2 + 3)] * 3


def test_on_round_changes_the_config_until_the_schedule_does_and_stops_the_job(tmp_path):
    heard = []

    def steer(ended):
        heard.append((ended.number, ended.weights["w"][0], ended.evaluation))
        if ended.number in (1, 2):
            ended.next_config["step"] *= np.float32(2)
            ended.next_config["note"] = {"by": ["hook"]}
        if ended.number == 5:
            ended.stop()

    settings = {
        "job": {"schedule": [{"from_round": 5, "config": {"step": 100}}]},
        "evaluation": {"every": 2},
    }
    arguments = {
        "config": {"step": 1},
        "settings": settings,
        "folder": tmp_path,
        "on_round": [steer],
        "evaluate": lambda _: {"x": 1},
    }
    simulate(rounds=2, **arguments)
    result = simulate(rounds=9, **arguments)
    assert list(result.table()["config.step"]) == [1, 2, 4, 4, 100]
    assert result.history[4]["config"]["note"] == {"by": ["hook"]}
    assert heard == [(1, 1, {}), (2, 3, {"x": 1}), (3, 7, {}), (4, 11, {"x": 1}), (5, 111, {})]

    with pytest.warns(UserWarning, match="is finished"):
        assert len(simulate(rounds=9, **arguments).history) == 5
    assert len(simulate(rounds=10, **arguments).history) == 10
    assert [number for number, *_ in heard] == list(range(1, 11))


def test_an_edit_of_the_file_takes_the_place_of_a_hooks_value(tmp_path):
    def double_once(ended):
        if ended.number == 1:
            ended.next_config["step"] *= 2

    arguments = {"folder": tmp_path, "on_round": double_once}
    simulate(rounds=2, config={"step": 1}, **arguments)
    simulate(rounds=3, config={"step": 1, "other": 0}, **arguments)
    result = simulate(rounds=4, config={"step": 10}, **arguments)
    assert [entry["config"]["step"] for entry in result.history] == [1, 2, 2, 10]


def test_the_model_that_a_hook_stops_at_is_evaluated():
    settings = {"evaluation": {"every": 3, "best": "w", "goal": "max"}}
    result = simulate(
        on_round=lambda ended: ended.number == 2 and ended.stop(),
        evaluate=lambda weights: {"w": weights["w"][0]},
        settings=settings,
    )
    assert (result.curve("w"), result.best_round) == (([2], [2]), 2)


def test_a_reload_within_a_hook_neither_ends_the_job_nor_repeats_a_round(tmp_path, site):
    heard, rounds = [], iter([5, 6])

    def reload():
        file = tmp_path / "simulation.toml"
        if more := next(rounds, None):
            file.write_text(re.sub(r"\brounds = \d+", f"rounds = {more}", file.read_text()))
            site.run("reload", file)

    def aggregate(weights, updates):
        if updates.round == 1 and not heard:
            heard.append(0)
            reload()
        return {"w": weights["w"] + updates[0].change["w"]}

    def on_round(ended):
        heard.append(ended.number)
        if ended.number == 2:
            reload()

    result = simulate(
        aggregate=aggregate,
        on_round=on_round,
        folder=tmp_path,
        settings={"server": {"listen": f"127.0.0.1:{free_port()}"}},
    )
    assert heard == list(range(7))
    assert list(result.weights["w"]) == [6] * 3


def test_a_rollback_takes_back_what_the_hook_has_set_since(tmp_path, site):
    def double(ended):
        ended.next_config["step"] *= 2

    arguments = {"config": {"step": 1}, "folder": tmp_path, "on_round": double}
    simulate(**arguments)
    site.run("rollback", tmp_path / "simulation.toml", "--round", 2)
    assert [entry["config"]["step"] for entry in simulate(**arguments).history] == [1, 2, 4, 8]


@pytest.mark.parametrize("failing", ["aggregate", "evaluate", "on_round"])
def test_an_exception_ends_the_call_and_loses_no_update(tmp_path, failing):
    trained, calls = [], []

    def run_client(client, index):
        for task in client:
            trained.append(task.round)
            task.submit({"w": task.weights["w"] + 1}, examples=1)

    def hook(name, result):
        def call(*arguments):
            calls.append(name)
            if name == failing and calls.count(name) == 2:
                raise ZeroDivisionError
            return result(*arguments)

        return call

    hooks = {
        "aggregate": hook(
            "aggregate", lambda weights, updates: {"w": weights["w"] + updates[0].change["w"]}
        ),
        "evaluate": hook("evaluate", lambda weights: {"w": weights["w"][0]}),
        "on_round": hook("on_round", lambda ended: None),
    }
    with pytest.raises(ZeroDivisionError):
        fedpress.simulate(MODEL, run_client, clients=1, rounds=3, folder=tmp_path, **hooks)
    result = fedpress.simulate(MODEL, run_client, clients=1, rounds=3, folder=tmp_path, **hooks)
    assert trained == [1, 2, 3]
    assert result.curve("w") == ([1, 2, 3], [1, 2, 3])
    assert {name: calls.count(name) for name in hooks} == {
        name: 3 + (name == failing) for name in hooks
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evaluate": lambda weights: 0.9}, "must return a dict"),
        ({"evaluate": lambda weights: {"curve": [1, 2]}}, "expected one number"),
        ({"evaluate": lambda weights: {"a" * 999: 1}}, "the evaluate hook: "),
        ({"aggregate": lambda weights, updates: None}, "must return the next weights"),
        ({"aggregate": lambda weights, updates: {}}, 'weights that fit: tensor "w" is missing'),
        ({"aggregate": lambda weights, updates: {"w": np.full(3, np.nan)}}, '"w": .*NaN'),
        (
            {"on_round": lambda ended: ended.next_config.update(step=None)},
            "cannot hold next_config",
        ),
        ({"on_round": lambda ended: ended.next_config.update(step=2**70)}, 'next_config: "step"'),
        ({"on_round": lambda ended: ended.next_config.update(step="x" * 10**6)}, "may have 500"),
        (
            {"on_round": lambda ended: ended.next_config.clear(), "config": {"a": 1}},
            "cannot be removed",
        ),
        (
            {"aggregate": print, "settings": {"aggregation": {"strategy": "median"}}},
            "takes its place",
        ),
        (
            {
                "aggregate": print,
                "clients": 2,
                "settings": {"privacy": {"secure_aggregation": True}},
            },
            "the aggregate hook needs each update",
        ),
    ],
)
def test_what_a_hook_cannot_do_is_named(arguments, message):
    with pytest.raises(fedpress.Error, match=message):
        simulate(**arguments)


def test_serve_runs_a_deployed_job_with_hooks(site, caplog):
    caplog.set_level(logging.INFO)
    save_file(MODEL, site.folder / "model.safetensors")
    job = "clients_per_round = 1\nhooks = ['evaluate']\nconfig.step = 1\n[evaluation]\nevery = 2"
    site.write_job(job=job, server="insecure = true", listen=f"127.0.0.1:{free_port()}")
    assert "only the job that fedpress.serve is called with" in site.run(
        "serve", "job.toml", code=1
    )
    assert "ready to serve, by fedpress.serve" in site.run("serve", "job.toml", "--check")
    with pytest.raises(fedpress.Error, match="the call has no evaluate="):
        fedpress.serve(site.folder / "job.toml", on_round=print)

    def steer(ended):
        ended.next_config["step"] += 1
        if ended.number == 3:
            ended.stop()

    with ThreadPoolExecutor() as pool:
        served = pool.submit(
            fedpress.serve,
            site.folder / "job.toml",
            evaluate=lambda weights: {"w": weights["w"][0]},
            on_round=steer,
        )
        address = wait_for(lambda: served.done() or re.search(r"listening on (\S+)", caplog.text))[
            1
        ]
        add_step(fedpress.Client(server=address, name="a", insecure=True), 0)
        result = served.result()
    assert list(result.weights["w"]) == [1 + 2 + 3] * 3
    assert result.curve("w") == ([2, 3], [3, 6])
    assert result.history[2]["config"] == {"step": 3}
    assert "the on_round hook has asked" in site.run("status", "job.toml")


def test_results_are_plotted_by_round_or_by_bytes():
    results = {"one $x": simulate(evaluate=lambda weights: {"w": weights["w"][0]}, rounds=2)}
    results["_two"] = results["one $x"]
    axes = fedpress.plot(results, "w", x="bytes")
    moved = np.cumsum([e["bytes_up"] + e["bytes_down"] for e in results["_two"].history])
    assert axes.lines[0].get_xydata().tolist() == [[moved[0] / 1e6, 1], [moved[1] / 1e6, 2]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(results)
    with pytest.raises(fedpress.Error, match=r"no round has 'acc'; the metrics are evaluation\.w"):
        fedpress.plot(results, "acc")
    with pytest.raises(fedpress.Error, match="conditions="):
        results["_two"].time_to("w", 1)
