"""SCAFFOLD, FedNova and Krum, against their papers' definitions in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join

import fedpress
import fedpress.scaffold

LOSSLESS = {"compression": {"download": "none", "upload": "none"}}
RANDOM = np.random.default_rng(0)
CURVATURES = RANDOM.uniform(0.2, 3, (5, 4))
TARGETS = RANDOM.normal(size=(5, 4)) * 3
RATE = 0.05


def gradient(index, w):
    return CURVATURES[index] * (w - TARGETS[index])


def simulate(train, aggregation, **arguments):
    settings = LOSSLESS | {"aggregation": aggregation} | arguments.pop("settings", {})
    with ThreadPoolExecutor(2) as executor:
        return fedpress.simulate(
            arguments.pop("model", {"w": np.zeros(4)}),
            train=train,
            clients=5,
            executor=executor,
            settings=settings,
            **arguments,
        )


def train_with_controls(task, index):
    controls = fedpress.scaffold.Controls(task, RATE)
    weights = {"w": task.weights["w"]}
    for _ in range(4 + index):
        weights["w"] -= RATE * gradient(index, weights["w"])
        controls.correct(weights)
    task.submit(controls.finish(weights), examples=1 + index, metrics={f"{index}": 1})


@pytest.mark.parametrize(
    ("privacy", "tolerance"),
    [({}, 1e-12), ({"secure_aggregation": True, "bits": 24, "sum_reports": False}, 1e-4)],
)
def test_scaffold_is_algorithm_1_with_option_ii(tmp_path, privacy, tolerance):
    aggregation = {"strategy": "scaffold", "learning_rate": 0.7}
    result = simulate(
        train_with_controls,
        aggregation,
        clients_per_round=3,
        rounds=6,
        folder=tmp_path,
        settings={"privacy": privacy},
    )
    x, c, own = np.zeros(4), np.zeros(4), np.zeros((5, 4))
    for entry in result.history:
        moves, control_moves = [], []
        for i in map(int, entry["metrics"]):
            y, steps = x, 4 + i
            for _ in range(steps):
                y = y - RATE * (gradient(i, y) - own[i] + c)
            new = own[i] - c + (x - y) / (steps * RATE)
            moves.append(y - x)
            control_moves.append(new - own[i])
            own[i] = new
        x, c = x + 0.7 * np.mean(moves, 0), c + 3 / 5 * np.mean(control_moves, 0)
    np.testing.assert_allclose(
        [result.weights["w"], fedpress.load(tmp_path / "final.safetensors")["scaffold/w"]],
        [x, c],
        atol=tolerance,
    )


def test_scaffold_reaches_the_optimum_from_which_averaging_drifts():
    optimum = (CURVATURES * TARGETS).sum(0) / CURVATURES.sum(0)
    errors = {
        name: abs(
            simulate(
                train_with_controls, {"strategy": name, "weighting": "equal"}, rounds=30
            ).weights["w"]
            - optimum
        ).max()
        for name in ["fedavg", "scaffold"]
    }
    assert errors["scaffold"] < 1e-3 < 0.1 < errors["fedavg"]


def test_a_control_travels_only_if_its_tensor_is_trained():
    def train(task, index):
        roles = {name: info.role for name, info in task.tensors.items() if "/" in name}
        assert roles == {
            "scaffold/w": "trainable",
            "scaffold/base": "local",
            "scaffold/bn.running_var": "local",
        }
        controls = fedpress.scaffold.Controls(task, RATE)
        with pytest.warns(UserWarning, match="correct was never called"):
            task.submit(controls.finish(task.weights), examples=1)

    layers = [
        {"match": "w", "role": "trainable"},
        {"match": "bn.*", "role": "buffer"},
        {"match": "*", "role": "frozen"},
    ]
    model = {"w": np.zeros(4), "base": np.zeros(4), "bn.running_var": np.ones(4)}
    result = simulate(
        train, {"strategy": "scaffold"}, model=model, rounds=1, settings={"layer": layers}
    )
    assert result.weights.keys() == model.keys()


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_fednova_is_the_papers_normalized_average(momentum):
    def descend(index, w):
        """Returns the gradients of its steps too."""
        gradients, velocity = [], 0
        for _ in range(1 + 3 * index):
            gradients.append(gradient(index, w))
            velocity = momentum * velocity + gradients[-1]
            w = w - RATE * velocity
        return w, np.array(gradients)

    def train(task, index):
        w, gradients = descend(index, task.weights["w"])
        task.submit({"w": w}, examples=7 - index, metrics={"steps": len(gradients)})

    x, shares = np.zeros(4), np.arange(7, 2, -1) / 25
    for _ in range(3):
        effective_steps, direction = 0, 0
        for i, share in enumerate(shares):
            gradients = descend(i, x)[1]
            a = (1 - momentum ** np.arange(len(gradients), 0, -1)) / (1 - momentum)
            effective_steps += share * a.sum()
            direction += share * (a @ gradients) / a.sum()
        x = x - effective_steps * RATE * direction
    result = simulate(train, {"strategy": "fednova", "client_momentum": momentum}, rounds=3)
    np.testing.assert_allclose(result.weights["w"], x, atol=1e-12)


def test_fednova_refuses_an_update_without_its_steps(site):
    server = site.serve_plainly({"w": np.zeros(2)}, "[aggregation]\nstrategy = 'fednova'")
    with pytest.raises(fedpress.Error, match='needs the metric "steps"'):
        deliver(join(server), 1, metrics={"steps": 0})


@pytest.mark.parametrize(
    ("settings", "kept"), [("'krum'", 1), ("'multi_krum'", 15), ("'multi_krum'\nkeep = 6", 6)]
)
def test_krum_keeps_the_updates_with_the_lowest_scores(site, settings, kept):
    clients, attackers = 19, 4  # More than two tiles.
    random = np.random.default_rng(1)
    changes = random.normal(size=(clients, 66_000)) * random.uniform(0.9, 1.1, (clients, 1))
    changes[3:7] = 1.6 + changes[3] / 100  # They agree with each other.
    variances = random.uniform(size=(clients, 2))
    model = {"w": np.zeros(66_000), "bn.running_var": np.zeros(2), "count": np.array(0)}
    job = f"clients_per_round = {clients}\n[compression]\nupload = 'none'\n[aggregation]\n"
    server = site.serve_plainly(model, f"{job}attackers = {attackers}\nstrategy = {settings}")
    for index in range(clients):
        task = join(server, f"{index:02}").next_task(timeout=60)
        sent = {
            "w": task.weights["w"] + changes[index],
            "bn.running_var": variances[index],
            "count": np.array(99 if index == 4 else 1),
        }
        assert task.submit(sent, examples=1 + index).accepted

    def score(i):
        others = sorted(((changes[i] - changes[j]) ** 2).sum() for j in range(clients) if j != i)
        return sum(others[: clients - attackers - 2])

    chosen = sorted(sorted(range(clients), key=score)[:kept])
    assert not set(chosen) & {3, 4, 5, 6}
    trained = site.model_after(1)
    np.testing.assert_allclose(trained["w"], changes[chosen].mean(0), atol=1e-12)
    assert np.array_equal(trained["bn.running_var"], np.median(variances, 0))
    assert trained["count"] == 1
    assert [
        int(c["name"]) for c in site.round(1)["participants"] if "passed_over" not in c
    ] == chosen


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("strategy = 'krum'\nattackers = 4", "it needs 11 to withstand attackers = 4"),
        ("strategy = 'scaffold'", "how many clients there are"),
        ("strategy = 'scaffold'\nclients = 9", "less than job.clients_per_round"),
        ("strategy = 'scaffold'\nclients = 10", "fedpress.scaffold.with_controls"),
        (
            "strategy = 'scaffold'\nclients = 10\n[privacy]\nclip_norm = 1\nepsilon = 1",
            "clipping and noise",
        ),
        ("strategy = 'scaffold'\nclients = 10\nmax_norm = 1", "clipping would part"),
        ("strategy = 'fednova'\n[privacy]\nsecure_aggregation = true", "needs each update"),
    ],
)
def test_settings_that_would_defeat_a_rule_are_refused(site, settings, cause):
    site.write_job(job=f"[aggregation]\n{settings}", server="insecure = true")
    assert cause in site.run("serve", "job.toml", code=1)
