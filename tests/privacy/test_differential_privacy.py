import itertools
import shutil

import numpy as np
import pytest
from clients import deliver, join
from harness import WITH_MONITOR, both_doors, both_doors_slow, fetch, scrape, wait_for
from private_jobs import SMALL, googles_epsilon, googles_sampled_epsilon, restart, serve
from safetensors import safe_open
from scipy import stats

import fedpress

SIZE = 150_000
MODEL = {"w": np.zeros(SIZE, np.float32)}
MODES = {
    "central": "",
    "client": "noise = 'client'",
    "central-secure": "secure_aggregation = true",
    "distributed": "noise = 'distributed'\nsecure_aggregation = true\nbits = 12",
    "client-secure": "noise = 'client'\nsecure_aggregation = true",
}
every_mode = pytest.mark.parametrize("mode", MODES)


@every_mode
@both_doors_slow
def test_the_noise_is_gaussian_fresh_and_of_the_stated_deviation(site, crowd, mode):
    privacy = f"clip_norm = 2\nnoise_multiplier = 1.5\n{MODES[mode]}"
    server = serve(site, privacy, "clients_per_round = 4", MODEL)
    clients = [join(server, name) for name in "abcd"]
    noises = []
    for number in [1, 2]:
        crowd.run_round(clients, [0] * 4)
        noises.append(site.model_after(number)["w"] - site.model_after(number - 1)["w"])
    deviation = 2 * 1.5 / 4 * (2 if "client" in mode else 1)
    if mode == "distributed":  # Any three of the four have all the noise.
        deviation *= (4 / 3) ** 0.5
    for noise in noises:
        assert noise.std() == pytest.approx(deviation, rel=0.012)
        if mode != "client-secure":  # Whose sums lie on a grid.
            assert stats.kstest(noise / deviation, "norm").pvalue > 1e-7
    for first, second in [noises, (noises[0][:65536], noises[0][65536:131072])]:
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.025
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(1.5, 2))


@every_mode
@both_doors
def test_updates_are_clipped_and_weigh_the_same_under_a_fixed_divisor(site, crowd, mode):
    privacy = f"clip_norm = 1\nnoise_multiplier = 0.001\n{MODES[mode]}"
    server = serve(site, privacy, "clients_per_round = 4\nmin_clients = 2\ngrace = '0s'")
    first, second = np.eye(100, dtype=np.float32)[:2]
    receipts = [
        crowd.deliver(join(server, "a"), 1e30 * first, examples=1),
        crowd.deliver(join(server, "b"), 0.5 * second, examples=10**6, metrics={"secret": 1}),
    ]
    assert all(receipt.result().accepted for receipt in receipts)
    assert site.model_after(1)["w"] == pytest.approx((first + 0.5 * second) / 4, abs=0.006)
    stored = "".join(file.read_text() for file in site.folder.glob("state/*/round-*.json"))
    for word in ["1000000", "secret", '"norm"', "clipped_share"]:
        assert word not in stored + server.log().replace("stay secret", "")


@every_mode
def test_buffers_are_inside_the_guarantee(site, crowd, mode):
    model = SMALL | {"bn.running_var": np.full(500, 1e-4, np.float32), "count": np.array(7)}
    model |= {"bn.running_mean": np.zeros(2, np.float16)}
    job = "clients_per_round = 2\n[[layer]]\nmatch = 'tied'\nsame_as = 'w'"
    server = serve(site, f"clip_norm = 1\nnoise_multiplier = 2\n{MODES[mode]}", job, model)
    change = {"count": 1000, "bn.running_mean": np.float16(60000)}
    crowd.run_round([join(server, name) for name in "ab"], [change] * 2)
    result = site.model_after(1)
    assert (result["count"], result["count"].shape) == (7, ())
    assert np.abs(result["bn.running_mean"]).max() < 12
    assert 0.35 < np.mean(result["bn.running_var"] == 0) < 0.65
    assert result["bn.running_var"].min() == 0
    assert np.array_equal(result["w"], result["tied"])
    assert np.isfinite(result["w"]).all()


def test_clipping_comes_after_the_residual_and_decoding(site):
    privacy = "clip_norm = 1\nnoise_multiplier = 0.001"
    flags = ["--set=compression.upload=topk:rate=0.5", "--set=compression.min_elements=1"]
    client = join(serve(site, privacy, flags=flags))
    for number, step in enumerate([np.linspace(1, 2, 100, dtype=np.float32), 0], 1):
        deliver(client, step)  # The second time, it sends only its residual.
        change = site.model_after(number)["w"] - site.model_after(number - 1)["w"]
        assert np.linalg.norm(change) == pytest.approx(1, abs=0.01)


@every_mode
@both_doors_slow
def test_an_adaptive_clip_norm_finds_the_quantile(site, crowd, mode):
    privacy = f"clip_norm = 1\nclip_quantile = 0.5\nnoise_multiplier = 0.02\n{MODES[mode]}"
    server = serve(site, privacy, "rounds = 40\nclients_per_round = 4")
    clients = [join(server, name) for name in "abcd"]
    for _ in range(40):
        crowd.run_round(clients, [norm / 10 for norm in [0.01, 4, 5, 1000]])
    assert 3.4 < site.round(40)["next_clip_norm"] < 5.8


@both_doors
def test_an_update_of_zeros_has_no_vote(site):
    deliver(join(serve(site, "clip_norm = 1\nclip_quantile = 0.5\nnoise_multiplier = 0.001")))
    assert site.round(1)["next_clip_norm"] == pytest.approx(1, abs=0.06)  # A vote would make 10%.


def test_a_sampled_round_ends_though_nobody_is_drawn_or_waits(site):
    privacy = "clip_norm = 1\nnoise_multiplier = 1\nsampling_rate = 1e-9"
    client = join(serve(site, privacy, "round_timeout = '100ms'"))
    wait_for(lambda: client.check_in().task is None and site.status()["round"] > 0)
    assert site.round(1)["clients"] == 0


@both_doors
def test_each_client_is_charged_for_its_rounds_through_restarts_and_rollbacks(site):
    server = serve(site, "clip_norm = 1\nnoise_multiplier = 3\nepsilon = 3.3")
    spent = []

    def run(name):
        number = site.status()["round"] + 1
        deliver(join(server, name))
        spent.append(site.round(number)["epsilon"])

    for name in "abcb":
        run(name)
    site.run("rollback", "job.toml", "--round", 1)
    assert site.status()["epsilon"] == spent[-1]
    server = restart(site, server)
    for name in "abb":
        run(name)
    expected = [googles_epsilon(3, rounds) for rounds in [1, 1, 1, 2, 2, 3, 4]]
    assert spent == pytest.approx(expected)
    assert spent[-1] < 3.3 < googles_epsilon(3, 5)
    assert join(server).next_task() is None
    assert "past privacy.epsilon" in server.log()
    site.run("rollback", "job.toml", "--round", 0)
    assert "finished: 0 of 20" in (text := site.run("status", "job.toml"))
    assert "of 3.3 at delta 1e-06; another round could pass it" in text

    site.edit_job("noise_multiplier = 3", "noise_multiplier = 4")
    assert "noise_multiplier was 3" in site.run("serve", "job.toml", "--check", code=1)


def test_a_target_epsilon_is_met_and_shown(site):
    server = serve(site, "clip_norm = 1\nepsilon = 2", "rounds = 5", flags=WITH_MONITOR)
    client = join(server)
    for _ in range(5):
        deliver(client)
    assert client.next_task() is None
    status = site.status()
    assert 1.99 < status["epsilon"] <= 2
    multiplier = status["privacy"]["noise_multiplier"]
    assert status["epsilon"] == pytest.approx(googles_epsilon(multiplier, 5))
    wait_for(lambda: scrape(server.monitor)["fedpress_epsilon"] == pytest.approx(status["epsilon"]))
    assert '"budget":2' in fetch(f"{server.monitor}/dashboard/data")[1]


@both_doors_slow
def test_a_sampled_round_draws_each_client_on_its_own_and_waits_for_the_deadline(site, crowd):
    job = "rounds = 12\nclients_per_round = 2\nround_timeout = '400ms'\ntask_lease = '1m'"
    server = serve(site, "clip_norm = 1\nnoise_multiplier = 1.2\nsampling_rate = 0.25", job)
    site.run("pause", "job.toml")

    def take_part(client):
        for task in client:
            task.submit(task.weights, examples=1)

    for number in range(24):
        crowd.start(take_part, join(server, str(number)))
    wait_for(lambda: site.status()["server"]["waiting_clients"] == 24)
    site.run("resume", "job.toml")
    records = [site.round(number) for number in range(1, 13)]
    drawn = [{client["name"] for client in record["participants"]} for record in records]
    assert stats.binomtest(sum(map(len, drawn)), 24 * 12, 0.25).pvalue > 1e-6
    assert len({len(names) for names in drawn}) > 1
    assert sum(first == second for first, second in itertools.pairwise(drawn)) < 3
    assert max(record["clients"] for record in records) > 2
    assert min(record["seconds"] for record in records) >= 0.39
    expected = googles_sampled_epsilon(1.2, 12, rate=0.25)
    assert site.status()["epsilon"] == pytest.approx(expected, rel=1e-4)


def test_an_export_says_all_that_its_own_job_has_spent(site):
    def notes(*flags):
        site.run("export", "job.toml", "-o", "out.safetensors", *flags)
        with safe_open(site.folder / "out.safetensors", "np") as file:
            return file.metadata() or {}

    client = join(serve(site, "clip_norm = 1\nnoise_multiplier = 3\ndelta = 1e-5"))
    for _ in range(2):
        deliver(client)
    site.round(2)
    for found in [notes(), notes("--round", 1)]:  # The second round may have swayed that choice.
        assert float(found["fedpress.privacy:delta"]) == 1e-5
        spent = float(found["fedpress.privacy:epsilon"])
        assert spent == pytest.approx(googles_epsilon(3, 2, delta=1e-5))
        assert found["fedpress.privacy:unit"].startswith("one client's whole data")
        assert "the server" in found["fedpress.privacy:not_against"]
    site.edit_job("noise_multiplier = 3", "noise_multiplier = 9\nnoise = 'client'")
    assert notes() == found  # It goes by what the job ran with.

    shutil.copy(site.folder / "out.safetensors", site.folder / "next.safetensors")
    site.write_job("next.safetensors", server="insecure = true\nstate_dir = 'next'")
    site.serve()
    assert not [key for key in notes() if "privacy" in key]


def test_a_crash_before_the_commit_repeats_the_noise_for_that_set_alone(site):
    job = "clients_per_round = 3\nmin_clients = 2\ngrace = '0s'"
    server = serve(site, "clip_norm = 1\nnoise_multiplier = 1", job)
    state = site.folder / "state"
    pointer = (state / "CURRENT").read_bytes()
    (state / "CURRENT").unlink()
    (state / "CURRENT").mkdir()  # So that the commit's last step fails.
    for name in "ab":
        deliver(join(server, name))
    wait_for(lambda: "held up" in server.log())
    [seed] = state.glob("*/spool-*/noise.seed")
    assert seed.stat().st_mode & 0o077 == 0
    first_result = fedpress.load(next(state.glob("*/round-000001-*.safetensors")))["w"].copy()
    server.kill()
    server.wait()
    (state / "CURRENT").rmdir()
    (state / "CURRENT").write_bytes(pointer)
    shutil.copytree(state, site.folder / "copy")

    site.edit_job("grace = '0s'", "")  # The round would now wait for a third.
    with seed.open("rb") as kept_open:
        server = site.serve()
        assert np.array_equal(site.model_after(1)["w"], first_result)
        wait_for(lambda: not seed.exists())
        assert not any(kept_open.read())
    server.kill()
    server.wait()

    shutil.rmtree(state)
    (site.folder / "copy").rename(state)
    next(state.glob("*/spool-*/*.update")).write_bytes(b"")
    site.serve()
    assert not np.array_equal(site.model_after(1)["w"], first_result)


@both_doors
def test_metrics_leave_only_when_the_job_says_so_and_a_client_can_insist_on_noise(site):
    privacy = "clip_norm = 1\nnoise_multiplier = 1\nnoise = 'client'\nrelease_metrics = true"
    server = serve(site, privacy)
    assert "and every client's examples and metrics" in server.log()
    deliver(join(server), metrics={"loss": 2})
    deliver(join(server, min_noise_multiplier=1), metrics={"loss": 2})
    assert (site.round(1)["metrics"], site.round(2)["metrics"]) == ({"loss": 2}, {})
    with pytest.raises(fedpress.Error, match="multiplier of 1, and"):
        join(server, min_noise_multiplier=1.1).next_task()


SECURE = "privacy.secure_aggregation=true"
NOISY = "privacy={clip_norm=1,noise_multiplier=1}"
FTRL = "privacy.noise=dp-ftrl selection.max_rounds=2"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (f"{SECURE} aggregation.strategy=median", "gives only their sum"),
        (f"{NOISY} aggregation.strategy=trimmed_mean", "covers only their sum"),
        (f"{SECURE} aggregation.strategy=fedbuff", "closed set"),
        (f"{SECURE} aggregation.max_norm=1", "cannot measure"),
        (f"{SECURE} privacy.range=0", "privacy.range"),
        (f"{SECURE} privacy.range=-1", "privacy.range"),
        (f"{NOISY} {SECURE} privacy.range=1", "follows from clip_norm"),
        (f"{SECURE} privacy.bits=24 job.clients_per_round=257", "would overflow"),
        (f"{SECURE} job.min_clients=1", "of 2 or more"),
        (f"{NOISY} aggregation.weighting=examples", "weighs the same"),
        (f"{NOISY} evaluation.clients=1", "release_metrics"),
        (f"{NOISY} privacy.epsilon=0.1", "first round alone"),
        (f"{NOISY} {SECURE} privacy.sampling_rate=0.1", "would not be secret"),
        (f"{NOISY} privacy.sampling_rate=0.1 job.min_clients=5", "every drawn client"),
        (f"{NOISY} privacy.noise=distributed", "needs secure_aggregation = true"),
        (f"{NOISY} privacy.noise=dp-ftrl", "set selection.min_separation"),
        (f"{NOISY} {FTRL} job.rounds=100001", "100000 at most"),
        (f"{NOISY} {FTRL} privacy.sampling_rate=0.1", "either sampling or limits"),
        (f"{NOISY} {FTRL} tls.relays=r", "a relay's sum is rounded"),
        (f"{NOISY} privacy.sum_reports=true", "needs secure_aggregation"),
        ("selection.max_rounds=0", "selection.max_rounds"),
        ("privacy.clip_norm=1", "needs noise_multiplier or epsilon"),
        ("privacy.noise_multiplier=1", "needs privacy.clip_norm"),
        ("privacy.bits=4", "needs secure_aggregation"),
    ],
)
def test_what_cannot_work_is_refused_at_start_up(site, settings, message):
    site.write_job(server="insecure = true")
    flags = [f"--set={setting}" for setting in settings.split()]
    assert message in site.run("serve", "job.toml", *flags, code=1)
