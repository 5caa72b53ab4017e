import json
import sys

import numpy as np
import pytest
from clients import deliver, join
from harness import PYTHON_ENVIRONMENT, both_doors, wait_for
from safetensors.numpy import load_file

import fedpress

MODEL = {"w": np.random.default_rng(0).normal(size=5000).astype(np.float32)}
BOTH = ["train", "evaluate"]


def command(script):
    return f"command = {json.dumps([sys.executable, '-c', script])}\n"


@both_doors
def test_clients_that_opted_in_evaluate_the_exact_model(site):
    job = "rounds = 3\n[compression]\npatch = 'quant'\n[evaluation]\nevery = 2\nclients = 2"
    server = site.serve_plainly(MODEL, job)
    old_app, both = join(server, "old"), join(server, "both", kinds=BOTH)
    judge = join(server, "judge", kinds=["evaluate"], state_dir=site.folder / "judge")
    assert judge.check_in().task is None
    deliver(old_app, 1)
    deliver(both, MODEL["w"])
    for number in (2, 3):
        task = both.next_task()
        assert (task.kind, task.round) == ("evaluate", number)
        assert np.array_equal(task.weights["w"], site.model_after(number)["w"])
        assert old_app.check_in().task is None
        task.submit(task.weights, examples=1, metrics={"loss": 8})
        server.kill()
        server.wait()
        server = site.serve()
        task = judge.next_task()
        task.fetch()
        assert task.submit(examples=3, metrics={"loss": 0}).accepted
        if number == 2:
            deliver(both, 1)
    assert list(both) == list(judge) == list(old_app) == []
    status = site.status()
    assert status["state"] == "finished"
    assert [entry.get("evaluation", {}).get("metrics") for entry in status["history"]] == [
        None,
        {"loss": 2},
        {"loss": 2},
    ]


def test_evaluating_changes_nothing_in_training_and_can_share_its_download():
    def final(evaluation):
        def run(client, index):
            for task in client:
                task.submit({"w": np.sin(task.weights["w"])}, examples=1)

        settings = {"compression": {"upload": "topk:rate=0.1"}, "evaluation": evaluation}
        return fedpress.simulate(
            MODEL, run, clients=2, rounds=4, settings=settings, client_options={"kinds": BOTH}
        )

    plain, exact = final({}), final({"every": 1, "clients": 2})
    shared = final({"every": 1, "clients": 2, "lossless": False})
    assert np.array_equal(plain.weights["w"], exact.weights["w"])
    assert np.array_equal(plain.weights["w"], shared.weights["w"])
    assert [entry["bytes_down"] for entry in shared.history[1:]] == [0, 0, 0]


@both_doors
def test_an_evaluation_that_nobody_takes_ends_at_its_timeout(site):
    server = site.serve_plainly(MODEL, "[evaluation]\nevery = 1\nclients = 1\ntimeout = '200ms'")
    client = join(server)
    deliver(client)
    assert client.next_task().round == 2
    assert "warning evaluation of round 1: 0 clients; no client reported within" in server.log()


def test_the_best_model_is_never_pruned_and_patience_ends_the_job(site):
    script = """
import json, sys, fedpress
print("loading {things}")
print(json.dumps({"error": abs(float(fedpress.load(sys.argv[1])["w"][0]) - 2)}, indent=1))
"""
    job = "rounds = 50\n[evaluation]\nevery = 1\nbest = 'error'\ngoal = 'min'\npatience = 3\n"
    job += command(script)
    server = site.serve_plainly({"w": np.zeros(1)}, job, "keep_checkpoints = 1", PYTHON_ENVIRONMENT)

    def train():
        for task in join(server):
            task.submit({"w": task.weights["w"] + 1}, examples=1)
        return site.status()

    status = train()
    assert (status["state"], status["round"], status["stopped_early"]) == ("finished", 5, True)
    assert status["best"] == {"round": 2, "metric": "error", "value": 0}
    server.terminate()
    server.wait()
    site.edit_job("patience = 3", "patience = 4")
    site.serve(env=PYTHON_ENVIRONMENT)
    assert train()["round"] == 6
    site.run("export", "job.toml", "--best", "-o", "best")
    assert load_file(site.folder / "best")["w"] == 2
    assert len(list(site.folder.rglob("round-*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import time; time.sleep(600)", "within its timeout"),
        ("print('{\"loss\": NaN}')", "finite numbers in JSON"),
        ('print(\'{"a": 1, "loss": "NaN"}\')', "finite numbers in JSON"),
        ('print(\'{"a": 1, "loss": NaNa}\')', "finite numbers in JSON"),
    ],
)
def test_a_failing_evaluation_is_recorded_and_the_job_goes_on(site, script, cause):
    job = f"[evaluation]\nevery = 1\n{command(script)}"
    job += "command_timeout = '500ms'" * ("sleep" in script)
    client = join(site.serve_plainly(MODEL, job))
    deliver(client)
    assert client.next_task().round == 2
    assert cause in site.round(1)["evaluation"]["failure"]


def test_a_stop_during_the_command_ends_it_and_the_next_run_repeats_it(site):
    script = "import os, time\nif not os.path.exists('go'): time.sleep(600)\nprint('{\"a\": 1}')"
    server = site.serve_plainly(MODEL, f"rounds = 1\n[evaluation]\n{command(script)}")
    deliver(join(server))
    wait_for(lambda: site.waiting_for() == "evaluation.command")
    server.terminate()
    assert server.wait(5) == 0
    assert site.status()["state"] == "stopped"
    (site.folder / "go").touch()
    assert site.serve("--exit-when-done").wait(60) == 0
    assert site.round(1)["evaluation"]["metrics"] == {"a": 1}


@pytest.mark.parametrize("others", ["", '"size": 1, '])
def test_a_diverged_model_is_no_better_whatever_the_clients_say(others):
    script = """
import sys, safetensors.numpy
print('{"score": %s}' % ("0.5" if safetensors.numpy.load_file(sys.argv[1])["w"] == 1 else "NaN"))
""".replace("{", "{" + others)

    def run(client, index):
        for task in client:
            task.submit({"w": task.weights["w"] + 1}, examples=1, metrics={"score": task.round})

    evaluation = {"every": 1, "clients": 1, "command": [sys.executable, "-c", script]}
    settings = {"evaluation": evaluation | {"best": "score", "goal": "max", "patience": 2}}
    options = {"settings": settings, "client_options": {"kinds": BOTH}}
    assert len(fedpress.simulate({"w": np.zeros(1)}, run, clients=1, **options).history) == 3


def serve_printing(site, settings=""):
    """Returns the server, and a function that has a round trained and evaluated as its argument."""
    job = "[evaluation]\nevery = 1\ncommand = ['sh', '-c', 'cat printed']\n" + settings
    server = site.serve_plainly(MODEL, job)

    def run_round(printed):
        (site.folder / "printed").write_text(printed)
        number = site.status()["round"] + 1
        with join(server) as client:
            deliver(client)
        return wait_for(lambda: site.round(number).get("evaluation"))

    return server, run_round


def test_a_metric_that_is_not_finite_is_left_out_and_the_others_count(site):
    server, run_round = serve_printing(site, "best = 'NaN, inf'\ngoal = 'max'")
    for value in ["NaN", "Infinity", "-Infinity", "-nan", "inf", "1e999", "null"]:
        evaluation = run_round(f'{{"auc": {value}, "NaN, inf": 0.5,\n "é":{value}}}')
        assert evaluation["metrics"] == {"NaN, inf": 0.5}
        assert "failure" not in evaluation
        assert evaluation["warning"].endswith('no finite value for "auc", "é"')
    assert site.status()["best"]["value"] == 0.5
    assert "warning evaluation of round 1: on the server, NaN, inf 0.5; evaluation." in server.log()


def test_a_command_that_prints_no_metric_is_said_to(site):
    server, run_round = serve_printing(site)
    assert "failure" not in run_round("{}")
    line = "evaluation of round 1: on the server; evaluation.command printed no metric"
    assert line in site.run("status", "job.toml")
    wait_for(lambda: f"warning {line}" in server.log())


def test_evaluations_without_the_metric_use_up_patience_before_there_is_a_best_model(site):
    server, run_round = serve_printing(site, "best = 'score'\ngoal = 'max'\npatience = 3")

    def restart(server, *edit):
        server.kill()
        server.wait()
        if edit:
            site.edit_job(*edit)
        return site.serve()

    def has_stopped():
        status = site.status()
        assert (status["state"] == "finished") == ("stopped_early" in status)
        return "stopped_early" in status

    run_round("no JSON")
    run_round('{"other": 1}')
    server = restart(server)
    assert not has_stopped()
    run_round('{"score": NaN, "other": 1}')
    assert has_stopped()
    assert 'stopped early: 3 evaluations gave no "score"' in site.run("status", "job.toml")
    wait_for(lambda: 'stopping early: 3 evaluations gave no "score"' in server.log())
    site.run("rollback", "job.toml", "--round", 1)
    run_round("{}")
    assert not has_stopped()
    run_round("{}")
    assert has_stopped()

    # The first model to have the metric is the best, and patience starts over with it.
    server = restart(server, "patience = 3", "patience = 4")
    run_round('{"score": 1}')
    run_round("{}")
    assert not has_stopped()

    # So it does with another metric, though the earlier best model is still there.
    restart(server, "'score'\ngoal = 'max'\npatience = 4", "'new'\ngoal = 'max'\npatience = 2")
    run_round('{"score": 2}')
    assert not has_stopped()
    run_round('{"score": 3}')
    assert has_stopped()
