"""compression.budget_bits: its bytes, its safety, and how it meets the other features."""

import json

import ml_dtypes
import numpy as np
import pytest
from clients import Crowd, deliver, join
from harness import WITH_MONITOR, both_doors, fetch
from safetensors.numpy import save_file

import fedpress

SHAPE = (200, 400)  # Two chunks.
VALUES = SHAPE[0] * SHAPE[1]
FIRST = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def budget(bits, job="rounds = 1000", tables=""):
    return f"{job}\n[compression]\nbudget_bits = {bits}\n{tables}"


def change(number):
    """Each round moves along much the same few directions, as training does."""
    directions = np.random.default_rng(1)
    left, right = directions.normal(size=(SHAPE[0], 3)), directions.normal(size=(3, SHAPE[1]))
    mixture = np.eye(3) + np.random.default_rng(number).normal(0, 0.3, (3, 3))
    return (left @ mixture @ right / 100).astype(np.float32)


def squared(values):
    return float(np.square(values.astype(np.float64)).sum())


def advance(client, rounds):
    for number in rounds:
        assert deliver(client, change(number)).accepted


def look(client):
    """Returns what the next task moves, and its "w"."""
    task = client.next_task(timeout=60)
    seen = task.download_bytes, task.weights["w"]
    task.give_back()
    return seen


@both_doors
@pytest.mark.parametrize("codecs", [None, ["entropy", "quant"], ["topk", "quant"]])
def test_whole_messages_keep_to_it_in_the_best_codec_that_a_client_has(site, codecs):
    bits = 0.1 if codecs and "topk" in codecs else 0.5
    model = {"w": FIRST, "bias": np.zeros(200), "half": FIRST[:9].astype(ml_dtypes.bfloat16)}
    model |= {"bn.running_mean": np.ones(20, np.float32), "empty": np.zeros((0, 3), np.float32)}
    allowed = bits * sum(values.size for values in model.values()) / 8
    random = np.random.default_rng(2)
    with join(site.serve_plainly(model, budget(bits)), codecs=codecs) as client:
        for number in (1, 2, 3):
            task = client.next_task(timeout=60)
            assert task.tensors["bias"].upload_codec.startswith((codecs or ["lowrank"])[0])
            assert number == 1 or 0.6 * allowed < task.download_bytes <= allowed
            noisy = {
                n: (v + random.normal(size=v.shape)).astype(v.dtype)
                for n, v in task.weights.items()
            }
            task.submit(noisy, examples=1)
            assert 0.6 * allowed < site.round(number)["bytes_up"] <= allowed


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("keeps_state", [False, True])
def test_what_it_leaves_out_of_an_update_arrives_later(site, dtype, keeps_state):
    step = np.random.default_rng(3).normal(size=SHAPE).astype(dtype)
    server = site.serve_plainly({"w": np.zeros(SHAPE, dtype)}, budget(2))
    with join(server, state_dir=site.folder / "client" if keeps_state else None) as client:
        for change in [step, *[0] * 5]:
            deliver(client, change)
    errors = [squared(site.model_after(number)["w"] - step) / squared(step) for number in (1, 6)]
    assert errors[0] > 0.05
    assert errors[1] < 1e-4


def distances_on_a_quadratic(site, tables, gain, clients=1, rounds=40):
    """Each round of local training goes `gain` of the way to the optimum."""
    optimum = FIRST[:64, :128]
    job = f"rounds = {rounds}\nclients_per_round = {clients}\n{tables}"
    server = site.serve_plainly({"w": np.zeros_like(optimum)}, job, "keep_checkpoints = 0")

    def train(client):
        for task in client:
            w = task.weights["w"]
            task.submit({"w": w + np.float32(gain) * (optimum - w)}, examples=1)

    with Crowd() as crowd:
        for work in [crowd.start(train, join(server, str(i))) for i in range(clients)]:
            work.result()
    models = [site.model_after(number)["w"] for number in (rounds // 2, rounds)]
    return [squared(model - optimum) / squared(optimum) for model in models], server.log()


@pytest.mark.parametrize("gain", [0.2, 0.5, 1])
def test_training_does_not_overshoot_however_far_a_round_goes(site, gain):
    (halfway, last), _ = distances_on_a_quadratic(site, budget(0.3, ""), gain)
    assert last < halfway / 5 < 0.1


def test_nor_do_patches_make_it_where_uploads_are_exact(site):
    exact = "[[layer]]\nmatch = 'w'\nupload = 'none'"
    (halfway, last), _ = distances_on_a_quadratic(site, budget(0.3, "", exact), gain=0.5)
    assert last < halfway / 2 < 0.1


def test_nor_does_a_client_that_adds_noise(site):
    noise = "[privacy]\nnoise = 'client'\nclip_norm = 50\nnoise_multiplier = 0.001"
    (_, last), _ = distances_on_a_quadratic(site, budget(0.3, "", noise), gain=0.5)
    assert last < 0.05


def test_plain_error_feedback_does_overshoot_and_the_server_says_so(site):
    tables = "[compression]\nupload = 'entropy:bits=0.3'\npatch = 'entropy:bits=0.3'"
    (_, last), log = distances_on_a_quadratic(site, tables, gain=0.5)
    assert last > 1
    assert "training can overshoot and diverge with uploads in entropy:bits=0.3" in log


def test_under_secure_aggregation_it_holds_for_patches(site):
    tables = budget(0.3, "", "[privacy]\nsecure_aggregation = true")
    (_, last), log = distances_on_a_quadratic(site, tables, gain=0.5, clients=3, rounds=20)
    assert last < 0.3
    assert "it holds only for patches" in log
    assert site.round(20)["bytes_down"] < 3 * 400


@both_doors
def test_one_small_patch_catches_up_and_is_the_same_after_a_restart(site):
    job = budget(0.2, tables="download = 'none'")
    server = site.serve_plainly({"w": FIRST}, job)
    busy, early, late = (join(server, name) for name in "abc")
    advance(busy, range(2))
    held = look(early)[1]
    look(late)
    advance(busy, range(2, 14))
    moved, caught_up = look(early)
    reference = look(join(server, "d"))[1]
    assert moved < 2 * 0.2 * VALUES / 8  # Where the chain has twelve budgets.
    assert 0 < squared(caught_up - reference) < 0.05 * squared(held - reference)
    server.kill()
    server.wait()
    site.serve()
    assert np.array_equal(look(late)[1], caught_up)


def test_changes_that_do_not_compress_together_come_exactly(site):
    server = site.serve_plainly({"w": FIRST}, budget(0.2, tables="download = 'none'"))
    busy, idle = join(server), join(server, "b")
    look(idle)
    for number in range(4):
        deliver(busy, np.random.default_rng(number).normal(size=SHAPE).astype(np.float32))
    moved, caught_up = look(idle)
    assert moved <= 4 * 0.2 * VALUES / 8
    assert np.array_equal(caught_up, look(join(server, "c"))[1])


@pytest.mark.parametrize("ships", [False, True])
def test_what_a_catch_up_leaves_out_does_not_stay_in_the_model(site, ships):
    optimum = 100 * change(0) + FIRST / 5
    job = budget(1, tables="download = 'none'")
    server = site.serve_plainly({"w": np.zeros_like(FIRST)}, job)
    options = {"first_model": site.folder / "model.safetensors"} if ships else {}

    def train(client, rounds):
        for _ in range(rounds):
            task = client.next_task(timeout=60)
            task.submit({"w": (task.weights["w"] + optimum) / 2}, examples=1)

    with join(server, "napper", state_dir=site.folder / "napper", **options) as client:
        look(client)
    train(join(server), 5)
    with join(server, "napper", state_dir=site.folder / "napper", **options) as client:
        drift = squared(look(client)[1] - look(join(server, "c"))[1])
    with join(server, "napper", state_dir=site.folder / "napper", **options) as client:
        train(client, 30)
    assert squared(site.model_after(35)["w"] - optimum) < drift / 1000


@pytest.mark.parametrize("keeps_state", [False, True])
def test_a_task_that_has_diverged_does_not_spoil_the_next(site, caplog, keeps_state):
    job = budget(0.25, tables="[aggregation]\nmax_norm = 1")
    server = site.serve_plainly({"w": FIRST}, job)
    with join(server, state_dir=site.folder / "client" if keeps_state else None) as client:
        deliver(client, 1e6 * FIRST[::-1])
        assert squared(look(client)[1] - FIRST) < 100
        assert "over ten times as large as the model" in caplog.text
        deliver(client, FIRST[::-1])
        assert squared(look(client)[1] - FIRST) > VALUES / 2
        with pytest.raises(fedpress.Error, match="finite"):
            deliver(client, np.nan)
        assert squared(look(client)[1] - FIRST) < 100


def test_a_fetched_task_outlives_the_app_though_the_model_had_moved_on(site):
    job = budget(0.25, tables="[aggregation]\nstrategy = 'fedbuff'\nconcurrency = 2")
    server = site.serve_plainly({"w": FIRST}, job)
    options = {"first_model": site.folder / "model.safetensors", "state_dir": site.folder / "c"}
    with join(server, "c", **options) as client:
        task = client.next_task(timeout=60)
        advance(join(server), range(2))
        site.round(2)
        weights = task.weights
    with join(server, "c", **options) as client:
        assert client.next_task(timeout=60).submit(weights, examples=1).accepted


def test_after_a_change_of_budget_a_task_says_what_it_moves(site):
    server = site.serve_plainly({"w": FIRST}, budget(0.25))
    moved = []
    shipped = site.folder / "model.safetensors"
    client = join(server, first_model=shipped, progress=lambda step: moved.append(step.bytes_total))
    advance(client, range(2))
    site.round(2)
    server.kill()
    server.wait()
    site.edit_job("0.25", "0.3")
    site.serve()
    assert look(client)[0] == moved[-1] < VALUES / 8


@pytest.mark.parametrize(
    ("tables", "codecs", "warning"),
    [
        ("[aggregation]\nstrategy = 'fedavgm'", None, "fedavgm repeats each change"),
        ("", ["entropy"], "a client lacks the codec lowrank"),
        ("[evaluation]\nevery = 5\nclients = 1", None, "with evaluation.lossless = false"),
        ("[[layer]]\nmatch = 'w'\nupload = 'none'", None, "a message may be"),
    ],
)
def test_the_server_warns_of_what_it_cannot_keep(site, tables, codecs, warning):
    model = {"w": FIRST, "running_mean": FIRST[: 9 if "layer" in tables else 1]}
    server = site.serve_plainly(model, budget(1 / 3, tables=tables))
    look(join(server, codecs=codecs))
    assert warning in server.log()


def test_a_file_of_the_frozen_tensors_alone_is_no_mistake(site, caplog):
    rule = "[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    server = site.serve_plainly({"w": FIRST[:5], "base": FIRST}, budget(1, tables=rule))
    save_file({"base": FIRST}, site.folder / "base")
    assert look(join(server, first_model=site.folder / "base"))[0] < VALUES / 8
    assert "cannot build" not in caplog.text


@both_doors
@pytest.mark.parametrize("rounds", [0, 1, 5, 70])
def test_an_app_that_has_shipped_the_first_model_fetches_only_the_change(site, rounds):
    model = {"w": FIRST, "base": FIRST.T.copy(), "count": np.array(3)}
    tables = "download = 'none'\n[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    server = site.serve_plainly(model, budget(0.2, tables=tables), "keep_checkpoints = 2")
    advance(join(server), range(rounds))
    reference = look(join(server, "b"))[1]
    options = {"first_model": site.folder / "model.safetensors", "state_dir": site.folder / "c"}
    with join(server, "c", **options) as client:
        assert client.next_task(timeout=60).download_bytes < VALUES / 8
        assert not client.held_version
    moved = []
    with join(
        server, "c", progress=lambda step: moved.append(step.bytes_total), **options
    ) as client:
        weights = client.next_task(timeout=60).weights  # The task is the earlier run's.
    assert 0 < moved[-1] < VALUES / 8
    assert np.array_equal(weights["base"], model["base"])
    assert weights["count"] == 3
    assert squared(weights["w"] - reference) <= 0.05 * squared(FIRST - reference)
    with join(server, "c", state_dir=options["state_dir"]) as client:
        assert np.array_equal(client.next_task(timeout=60).weights["w"], weights["w"])


@pytest.mark.parametrize(
    ("shipped", "why"),
    [
        ({"w": FIRST + (FIRST > 4)}, "not those that the job began with"),
        ({"v": FIRST}, 'no tensor "w"'),
        (None, "not a safetensors file"),
    ],
)
def test_another_file_costs_only_the_download_and_a_warning(site, caplog, shipped, why):
    file = site.folder / "shipped.safetensors"
    save_file(shipped, file) if shipped else file.write_text("version https://git-lfs")
    server = site.serve_plainly({"w": FIRST}, budget(0.2, tables="download = 'none'"))
    moved, weights = look(join(server, first_model=file))
    assert moved > 4 * VALUES
    assert np.array_equal(weights, FIRST)
    assert why in caplog.text


def test_a_first_model_that_is_not_there_is_refused(site):
    with pytest.raises(fedpress.Error, match=r"first_model: .*absent"):
        fedpress.Client(server="127.0.0.1:1", name="a", insecure=True, first_model="absent")


def test_a_relay_serves_what_the_root_would_and_passes_on_what_got_through(site):
    root = site.serve_plainly({"w": FIRST}, budget(0.2, tables="[tls]\nrelays = ['r']"))
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    relay = site.start_relay("r.toml", "--set=server.state_dir=relay")
    advance(join(relay), range(5))
    assert 0.9 < site.round(5)["sent_share"] < 1
    for options in ({"first_model": site.folder / "model.safetensors"}, {"codecs": ["entropy"]}):
        at_root, at_relay = (look(join(server, "b", **options)) for server in (root, relay))
        assert at_root[0] == at_relay[0]
        assert np.array_equal(at_root[1], at_relay[1])


def test_evaluations_get_the_master_itself_and_a_rollback_starts_the_patches_afresh(site):
    job = budget(0.05, tables="[evaluation]\nclients = 1\nevery = 2")
    server = site.serve_plainly({"w": FIRST}, job)
    trainer = join(server, first_model=site.folder / "model.safetensors")
    advance(trainer, range(2))
    with join(server, "b", kinds=["evaluate"]) as judge:
        task = judge.next_task(timeout=60)
        assert np.array_equal(task.weights["w"], site.model_after(2)["w"])
        task.submit(examples=1, metrics={"score": 1})
    advance(trainer, [2])
    site.round(3)
    site.run("rollback", "job.toml", "--round", 1)
    site.edit_job("every = 2", "every = 99")
    server.kill()
    server.wait()
    site.serve()
    advance(trainer, [3])
    moved, _ = look(join(server, "c", first_model=site.folder / "model.safetensors"))
    assert moved < VALUES / 2


def test_status_and_the_dashboard_show_how_much_got_through(site):
    step = change(0) + FIRST / 100
    server = site.serve_plainly({"w": np.zeros_like(FIRST)}, budget(0.2), flags=WITH_MONITOR)
    deliver(join(server), step)
    share = 1 - squared(site.model_after(1)["w"] - step) / squared(step)
    record = site.round(1)
    assert record["sent_share"] == record["participants"][0]["sent_share"]
    assert record["sent_share"] == pytest.approx(share, abs=1e-4)
    assert f"{share:.0%} got through" in site.run("status", "job.toml")
    [charted] = json.loads(fetch(server.monitor + "/dashboard/data")[1])["history"]
    assert (charted["sent_share"], charted["patch_sent_share"]) == pytest.approx(
        (share, 1), abs=0.02
    )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (budget(0), "compression.budget_bits"),
        (budget("'0.1 bits'"), "compression.budget_bits"),
        (
            budget(0.1, tables="upload = 'quant'"),
            "compression.upload: compression.budget_bits chooses",
        ),
    ],
)
def test_a_wrong_budget_is_named(site, tables, message):
    save_file({"w": FIRST}, site.folder / "model.safetensors")
    site.write_job(job=tables, server="insecure = true")
    assert message in site.run("serve", "job.toml", code=1)


def test_codecs_recommends_a_budget_that_lets_most_of_an_update_through(site):
    others = {"base": FIRST, "running_var": FIRST[0, :200].repeat(6)}
    save_file({"w": FIRST} | others, site.folder / "model.safetensors")
    others["running_var"] = others["running_var"] + 100
    save_file({"w": FIRST + change(0)} | others, site.folder / "trained")
    assert "no trainable tensor" in site.run("codecs", "trained", "--minus", "trained", code=1)
    [trial] = json.loads(
        site.run("codecs", "trained", "--minus=model.safetensors", "--codec=lowrank", "--json")
    )
    assert list(trial["layers"]) == ["w"]
    assert "No budget that was tried" in site.run("codecs", "model.safetensors")
    assert "use budget_bits = 0.12 " in site.run(
        "codecs", "trained", "--minus", "model.safetensors"
    )
    deliver(join(site.serve_plainly({"w": FIRST}, budget(0.12))), change(0))
    assert site.round(1)["sent_share"] > 2 / 3
