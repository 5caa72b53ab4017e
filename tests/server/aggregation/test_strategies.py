"""Each rule against its definition in NumPy float64, with a kill in the middle of a round."""

import json
import shutil
import sys

import numpy as np
import pytest
from clients import deliver, join
from harness import PYTHON_ENVIRONMENT, ROOT, wait_for

import fedpress

SIZE = 66_000  # Two chunks.
EXAMPLES = np.array([1, 2, 30, 4, 500])
PLAIN = "[compression]\ndownload = 'none'\nupload = 'none'\n"


def mean(changes, state):
    return np.average(changes, axis=0, weights=EXAMPLES)


def momentum(changes, state):
    state["u"] = 0.8 * state.get("u", 0) + mean(changes, state)
    return 0.5 * state["u"]


def adaptive(next_v, beta1=0.9):
    def rule(changes, state):
        change = mean(changes, state)
        state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * change
        state["v"] = next_v(state.get("v", 1e-3**2), change**2)
        return 0.01 * state["m"] / (np.sqrt(state["v"]) + 1e-3)

    return rule


def clipped(changes):
    return changes * np.minimum(1, 20 / np.linalg.norm(changes, axis=1, keepdims=True))


RULES = {
    "strategy = 'fedavg'": mean,
    "strategy = 'fedprox'": mean,
    "weighting = 'equal'": lambda changes, _: changes.mean(0),
    "max_examples = 4": lambda changes, _: np.average(changes, axis=0, weights=[1, 2, 4, 4, 4]),
    "max_norm = 20": lambda changes, state: mean(clipped(changes), state),
    "strategy = 'fedavgm'\nmomentum = 0.8\nlearning_rate = 0.5": momentum,
    "strategy = 'fedadagrad'": adaptive(lambda v, square: v + square, beta1=0),
    "strategy = 'fedadam'": adaptive(lambda v, square: 0.99 * v + 0.01 * square),
    "strategy = 'fedyogi'": adaptive(lambda v, square: v - 0.01 * square * np.sign(v - square)),
    "strategy = 'median'": lambda changes, _: np.median(changes, axis=0),
    "strategy = 'trimmed_mean'\nmax_norm = 20": lambda changes, _: np.sort(clipped(changes), 0)[
        1:4
    ].mean(0),
}


def run_rounds(site, job, dtype, on_round, env=None):
    """Four rounds of five clients. `on_round` gets each round's changes, and gives the step."""
    random = np.random.default_rng(0)
    expected = random.normal(size=SIZE).astype(dtype).astype(float)
    server = site.serve_plainly(
        {"w": expected.astype(dtype)}, f"clients_per_round = 5\n{job}", env=env
    )
    clients = [join(server, str(index)) for index in range(5)]
    for number in range(1, 5):
        changes = random.normal(size=(5, SIZE)) * np.array([[0.01], [0.03], [0.1], [0.2], [0.02]])
        for index, client in enumerate(clients):
            if (number, index) == (3, 2):
                server.kill()
                server.wait()
                site.serve(env=env)
            assert deliver(client, changes[index], examples=EXAMPLES[index]).accepted
        expected += on_round(changes)
    return site.model_after(4)["w"], expected


@pytest.mark.parametrize("settings", RULES)
def test_a_rule_matches_numpy_through_a_restart(site, settings):
    state = {}
    job = f"{PLAIN}[aggregation]\n{settings}"
    result, expected = run_rounds(
        site, job, np.float64, lambda changes: RULES[settings](changes, state)
    )
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "codec",
    ["quant", "fp16", "bf16", "threshold:value=0.5", "topk:rate=0.3", "entropy:bits=2", "zstd"],
)
@pytest.mark.parametrize("strategy", ["strategy = 'fedadam'", "strategy = 'median'"])
def test_rules_see_what_each_codec_decodes_to(strategy, codec):
    changes = np.random.default_rng(1).normal(size=(5, 3000)).astype(np.float32)

    def run(client, index):
        for task in client:
            task.submit({"w": task.weights["w"] + changes[index]}, examples=EXAMPLES[index])

    settings = {
        "compression": {"upload": codec},
        "aggregation": {"strategy": strategy.split("'")[1]},
    }
    result = fedpress.simulate(
        {"w": np.zeros(3000, np.float32)}, run, clients=5, rounds=1, settings=settings
    )
    decoded = np.array(
        [fedpress.decode(fedpress.encode(change, codec)) for change in changes], float
    )
    np.testing.assert_allclose(result.weights["w"], RULES[strategy](decoded, {}), atol=1e-6)


def test_fedadams_first_step_is_the_papers(site):
    server = site.serve_plainly(
        {"w": np.zeros(1)}, "[aggregation]\nstrategy = 'fedadam'\nlearning_rate = 0.1"
    )
    deliver(join(server), 0.1)
    assert site.model_after(1)["w"] == pytest.approx(0.0905028, abs=1e-7)


@pytest.mark.parametrize("strategy", ["fedavgm", "fedadam", "fedyogi", "fedadagrad"])
def test_an_optimizer_moves_weights_and_leaves_statistics_to_the_mean(site, strategy):
    model = {"w": np.zeros(2000, np.float32), "bn.running_var": np.full(2000, 0.01, np.float32)}
    job = f"clients_per_round = 2\n[aggregation]\nstrategy = '{strategy}'\nlearning_rate = 0.1"
    server = site.serve_plainly(model, job)
    for number in range(1, 6):
        for name, variance, examples in [("a", 0.001, 1), ("b", 0.002, 3)]:
            task = join(server, name).next_task()
            trained = {"w": task.weights["w"] + 1, "bn.running_var": np.full(2000, variance)}
            task.submit(trained, examples=examples * (number != 3))
    result = site.model_after(5)
    assert result["bn.running_var"] == pytest.approx(0.00175)
    assert 0.2 < result["w"][0] < 2
    assert "zero examples" in site.round(3)["failure"]
    assert site.round(3)["model_sha256"] == site.round(2)["model_sha256"]


def test_a_median_of_many_guards_buffers_too_in_bounded_memory(site):
    model = {"w": np.zeros(SIZE, np.float32), "running_mean": np.zeros(1, np.float32)}
    server = site.serve_plainly(
        model, f"clients_per_round = 70\n{PLAIN}[aggregation]\nstrategy = 'median'"
    )
    changes = np.random.default_rng(0).normal(size=(70, SIZE)).astype(np.float32)
    for index, change in enumerate(changes):  # More than fits in one pass over a chunk.
        with join(server, str(index)) as client:
            task = client.next_task()
            task.submit(
                task.weights | {"w": change, "running_mean": [1e30 if index < 30 else 2]},
                examples=1,
            )
    result = site.model_after(1)
    np.testing.assert_allclose(result["w"], np.median(changes, axis=0), atol=1e-6)
    assert result["running_mean"] == 2


def test_another_strategy_cannot_take_over_an_optimizers_state(site):
    server = site.serve_plainly(None, "[aggregation]\nstrategy = 'fedadam'", "keep_checkpoints = 1")
    for _ in range(3):
        deliver(join(server), 1)
    site.round(3)
    wait_for(lambda: len(list(site.folder.rglob("*.strategy"))) == 1)
    server.kill()
    server.wait()
    site.edit_job("fedadam", "fedyogi")
    assert "the state of strategy fedadam" in site.run("serve", "job.toml", code=1)


def external(*command, more=""):
    return f"{PLAIN}[aggregation]\nstrategy = 'external'\ncommand = {json.dumps(command)}\n{more}"


def test_the_example_rule_keeps_its_state_through_a_restart(site):
    shutil.copy(ROOT / "examples/external_rule/geometric_median.py", site.folder / "my $rule.py")
    velocity = np.zeros(SIZE)

    def rule(changes):
        point = changes.mean(0)
        for _ in range(300):
            weights = 1 / np.linalg.norm(changes - point, axis=1)
            point = weights @ changes / weights.sum()
        velocity[:] = 0.5 * velocity + point
        return velocity

    job = external(sys.executable, "my $rule.py")
    result, expected = run_rounds(site, job, np.float32, rule, env=PYTHON_ENVIRONMENT)
    np.testing.assert_allclose(result, expected, atol=1e-4)


RULE = """
import sys, time, subprocess, numpy as np, fedpress
folder = sys.argv[1] + "/"
model, update = (fedpress.load(folder + name + ".safetensors") for name in ("model", "update-0"))
w = model["w"] + 2 * update["w"]
{}
fedpress.save({{"w": w}}, folder + "next.safetensors")
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sys.exit('out of \\x1b ideas')", r'exited with 1, after "out of \x1b ideas"'),
        ("subprocess.run(['sleep', '600'])", "did not end within its timeout"),
        ("sys.exit()", "must write a valid next.safetensors"),
        ("w[0, 0] = np.nan", '"w": expected finite'),
        ("w = w[0]", "expected F32[40, 50], got F32[50]"),
    ],
)
def test_a_rule_that_fails_or_hangs_loses_no_update(site, fault, cause):
    (site.folder / "rule.py").write_text(RULE.format(fault))
    hangs = "sleep" in fault
    job = external(sys.executable, "rule.py", more="command_timeout = '2s'" * hangs)
    server = site.serve_plainly(None, job, env=PYTHON_ENVIRONMENT)
    assert deliver(join(server), 1).accepted
    wait_for(lambda: cause in site.waiting_for())
    assert site.status()["round"] == 0
    (site.folder / "rule.py").write_text(RULE.format(""))
    if hangs:  # On a busy machine the mended rule may need longer too.
        server.terminate()
        server.wait()
        site.edit_job("'2s'", "'1m'")
        site.serve(env=PYTHON_ENVIRONMENT)
    assert set(site.model_after(1)["w"].flat) == {3}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[aggregation]\nmomentum = 0.9", "fedavg has no such setting, but fedavgm has"),
        ("[aggregation]\nstrategy = 'fedadam'\nbeta1 = 1", "a number in [0, 1), got 1"),
        ("[aggregation]\nstrategy = 'fedadma'", 'did you mean "fedadam"'),
        ("[aggregation]\nmax_norm = nan", "max_norm: expected a number"),
        ("[aggregation]\nstrategy = 'median'\nweighting = 'examples'", "weighs equally"),
        ("min_clients = 4\n[aggregation]\nstrategy = 'trimmed_mean'", "would drop none"),
        ("[aggregation]\nweighting = 'equal'\nmax_examples = 5", "has no effect"),
        ("config.mu = 1\n[aggregation]\nstrategy = 'fedprox'", "has a mu too"),
        ("[aggregation]\nstrategy = 'external'", "command: required"),
        ("[aggregation]\nstrategy = 'external'\ncommand = 'python3 a.py'", "no shell"),
        ("[aggregation]\nstrategy = 'fedbuff'\n[selection]\nextra_clients = 1", "no straggler"),
        ("[aggregation]\nstrategy = 'fedbuff'\n[evaluation]\nclients = 1\nevery = 1", "overlap"),
        ("[evaluation]\nevery = 2", "needs evaluation.clients or evaluation.command"),
        ("[evaluation]\nclients = 1\nevery = 1\nbest = 'loss'", "goal: required"),
        ("[evaluation]\nclients = 1\npatience = 2", "needs evaluation.best"),
        ("[selection]\nrequire.app = '>=two'", "expected comparisons"),
        ("[[job.schedule]]\nfrom_round = 2\nconfig.rate = 1", 'job.config has no "rate"'),
    ],
)
def test_settings_that_make_no_sense_are_refused_with_the_reason(site, settings, cause):
    site.write_job(job=settings, server="insecure = true")
    assert cause in site.run("serve", "job.toml", code=1)
    assert not (site.folder / "state").exists()


def test_an_empty_update_cannot_turn_a_robust_rule_into_a_mean(site):
    job = "clients_per_round = 5\n[aggregation]\nstrategy = 'trimmed_mean'"
    server = site.serve_plainly({"w": np.zeros(1)}, job)
    for index, (step, examples) in enumerate([(1, 1), (1, 1), (1, 1), (1, 0), (1000, 1)]):
        deliver(join(server, str(index)), step, examples=examples)
    assert "would drop none" in site.round(1)["failure"]
    assert site.model_after(1)["w"] == 0
