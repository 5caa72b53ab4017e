import shutil

import numpy as np
import pytest
from clients import deliver, join
from harness import wait_for
from private_jobs import googles_epsilon, released_sums, restart, serve, statement, strategy_matrix
from scipy import stats

import fedpress

MODEL = {"w": np.zeros(100_000, np.float32), "count": np.array(7), "h": np.zeros(9, np.float16)}
FTRL = "clip_norm = 2\nnoise_multiplier = 1.5\nnoise = 'dp-ftrl'"
LIMITS = "[selection]\nmax_rounds = 2\nmin_separation = 4"


def serve_ftrl(site, job="rounds = 8", privacy=""):
    return serve(
        site, f"{FTRL}\n{privacy}", f"{job}\n{LIMITS}", MODEL, server="keep_checkpoints = 0"
    )


def run(site, server, names):
    for name in names:
        number = site.status()["round"] + 1
        with join(server, name) as client:
            deliver(client)
        site.round(number)


def states(site):
    return list(site.folder.glob("state/*/*.noise"))


def assert_white(rows, deviation=3):
    assert np.cov(rows / deviation) == pytest.approx(np.eye(len(rows)), abs=0.025)
    assert stats.kstest(rows[-1] / deviation, "norm").pvalue > 1e-7


@pytest.mark.parametrize(
    "privacy", ["", "secure_aggregation = true", "secure_aggregation = true\nbits = 16"]
)
def test_the_noise_is_that_of_the_stated_matrix_also_across_a_crash(site, crowd, privacy):
    server = serve_ftrl(site, "rounds = 8\nclients_per_round = 2", privacy)
    for number in range(8):
        crowd.run_round([join(server, f"{number % 4}{side}") for side in "ab"], [0, 0])
        if site.round(number + 1)["round"] == 3:
            server = restart(site, server)
    noise = released_sums(site, 8, cohort=2)
    matrix = strategy_matrix(statement(site), 8)
    assert_white(matrix @ noise)
    assert noise.sum(axis=0).std() < 0.55 * 3 * 8**0.5  # Independent noise would leave all of that.
    worst = np.linalg.norm(matrix[:, [0, 4]].sum(axis=1))
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(1.5 / worst, 1))


def test_only_the_newest_state_is_kept_and_it_goes_nowhere_else(site):
    server = serve_ftrl(site, privacy="[evaluation]\nevery = 1\ncommand = ['sh', '-c', 'echo {}']")
    run(site, server, "a")
    [first] = states(site)
    assert first.stat().st_mode & 0o077 == 0
    with first.open("rb") as kept_open:
        shutil.copy(first, site.folder / "left")
        run(site, server, "b")
        wait_for(lambda: not first.exists())
        assert not any(kept_open.read())
    site.run("backup", "job.toml", "-o", "backup")
    assert not list((site.folder / "backup").rglob("*.noise"))
    assert site.export().keys() == MODEL.keys()

    shutil.copy(site.folder / "left", first)  # As after a crash just before it was erased.
    restart(site, server)
    assert len(states(site)) == 1
    assert not first.exists()


@pytest.mark.parametrize("mishap", ["rollback", "damage"])
def test_noise_starts_afresh_and_the_account_goes_on(site, mishap):
    server = serve_ftrl(site)
    run(site, server, "abc")
    earlier = released_sums(site, 3, cohort=1)
    matrix = strategy_matrix(statement(site), 4)
    if mishap == "rollback":
        site.run("rollback", "job.toml", "--round", 1)
        assert not states(site)
    else:
        with states(site)[0].open("r+b") as file:
            file.write(b"x")
    before = site.export()["w"]
    run(site, server, "d")
    assert_white(np.vstack([matrix[:3, :3] @ earlier, site.export()["w"] - before]))
    assert ("starts afresh" in server.log()) == (mishap == "damage")
    assert site.status()["epsilon"] == pytest.approx(
        googles_epsilon(1.5 / np.linalg.norm(matrix[:, 0]), 1)
    )


def test_a_crash_before_the_commit_repeats_the_noise_only_with_the_same_state(site):
    server = serve_ftrl(site)
    run(site, server, "a")
    state = site.folder / "state"
    pointer = (state / "CURRENT").read_bytes()
    (state / "CURRENT").unlink()
    (state / "CURRENT").mkdir()  # So that the commit's last step fails.
    deliver(join(server, "b"))
    wait_for(lambda: "held up" in server.log())
    first, second = (
        fedpress.load(file)["w"].copy()
        for file in sorted(state.glob("*/round-00000[12]-*.safetensors"))
    )
    server.kill()
    server.wait()
    (state / "CURRENT").rmdir()
    (state / "CURRENT").write_bytes(pointer)
    shutil.copytree(state, site.folder / "copy")
    server = site.serve()
    assert np.array_equal(site.model_after(2)["w"], second)
    assert len(states(site)) == 1
    server.kill()
    server.wait()

    shutil.rmtree(state)
    (site.folder / "copy").rename(state)
    next(state.glob("*/round-000001-*.noise")).unlink()
    site.serve()
    assert abs(np.corrcoef(site.model_after(2)["w"] - first, second - first)[0, 1]) < 0.02


def test_a_lost_record_is_charged_as_a_turn_beyond_the_limits(site):
    server = serve_ftrl(site)
    run(site, server, "ab")
    next(site.folder.glob("state/*/round-000001-*.json")).unlink()
    run(site, restart(site, server), "a")
    matrix = strategy_matrix(statement(site), 3)
    true = googles_epsilon(1.5 / np.linalg.norm(matrix[:, [0, 2]].sum(axis=1)), 1)
    assert true <= site.status()["epsilon"] < 2 * true
