"""`fedpress privacy`, and each epsilon that it states against an independent accountant."""

import itertools

import numpy as np
import pytest
from clients import deliver, join
from private_jobs import googles_epsilon, googles_sampled_epsilon, serve, statement, strategy_matrix


def write(site, privacy, job=""):
    site.write_job(job=f"{job}\n[privacy]\nclip_norm = 1\n{privacy}", server="insecure = true")


@pytest.mark.parametrize(
    ("multiplier", "rounds", "delta"),
    [(1, 1, 1e-5), (0.3, 50, 1e-6), (40, 1000, 1e-10), (5, 3, 1e-30), (300, 1, 1e-4)],
)
def test_rounds_without_sampling_are_accounted_exactly(site, multiplier, rounds, delta):
    write(site, f"noise_multiplier = {multiplier}\ndelta = {delta}", f"rounds = {rounds}")
    exact = googles_epsilon(multiplier, rounds, delta)
    assert exact <= statement(site)["epsilon"] < exact * (1 + 1e-6)
    assert not (site.folder / "state").exists()


@pytest.mark.parametrize(
    ("rate", "multiplier", "rounds", "delta"),
    [
        (0.001, 0.8, 10_000, 1e-6),
        (0.02, 4, 500, 1e-6),
        (0.6, 20, 100, 1e-9),
        (0.04, 1.5, 2250, 1e-5),
        (0.3, 0.5, 3, 1e-6),
        (0.01, 1, 1, 1e-6),
    ],
)
def test_sampled_rounds_are_accounted_as_tightly_as_by_google(
    site, rate, multiplier, rounds, delta
):
    privacy = f"noise_multiplier = {multiplier}\nsampling_rate = {rate}\ndelta = {delta}"
    write(site, privacy, f"rounds = {rounds}")
    stated = statement(site)
    # Google's is an upper bound too, and comes down to the true value as its grid gets finer.
    finest = googles_sampled_epsilon(multiplier, rounds, rate, delta, step=2e-5)
    assert finest * (1 - 1e-4) < stated["epsilon"] < finest * 1.003
    assert stated["epsilon_if_watched"] == pytest.approx(googles_epsilon(multiplier, rounds, delta))


def test_a_sampled_epsilon_is_above_what_google_proves_it_to_be_at_least(site):
    write(site, "noise_multiplier = 2\nsampling_rate = 0.1", "rounds = 20")
    at_least = googles_sampled_epsilon(2, 20, 0.1, step=1e-5, errs_high=False)
    assert at_least <= statement(site)["epsilon"] < at_least * 1.0005


@pytest.mark.parametrize(("rounds", "most", "apart"), [(12, 3, 3), (13, 2, 1), (11, 9, 4)])
def test_dp_ftrl_is_accounted_for_the_worst_of_all_patterns(site, rounds, most, apart):
    limits = f"[selection]\nmax_rounds = {most}\nmin_separation = {apart}"
    write(site, "epsilon = 3\nnoise = 'dp-ftrl'", f"rounds = {rounds}\n{limits}")
    stated = statement(site)
    matrix = strategy_matrix(stated, rounds)
    worst = max(
        np.linalg.norm(matrix[:, turns].sum(axis=1))
        for count in range(1, most + 1)
        for turns in itertools.combinations(range(rounds), count)
        if all(np.diff(turns) >= apart)
    )
    assert stated["epsilon"] == pytest.approx(
        googles_epsilon(stated["noise_multiplier"] / worst, 1)
    )
    assert 2.99 < stated["epsilon"] <= 3
    assert np.linalg.norm(np.linalg.inv(matrix)[-1]) < 1.25  # What a ring leaves room for.


def test_limits_lower_the_noise_that_a_budget_needs(site):
    limits = "[selection]\nmax_rounds = 6\nmin_separation = 25"
    write(site, "epsilon = 2", f"rounds = 100\nclients_per_round = 50\n{limits}")
    stated = statement(site)
    assert googles_epsilon(stated["noise_multiplier"], 4) == pytest.approx(2, rel=2e-3)
    assert (stated["last_round"], stated["fewest_clients"]) == (100, 1250)


def test_it_says_where_a_budget_ends_the_job_and_what_is_spent(site):
    client = join(serve(site, "clip_norm = 1\nnoise_multiplier = 3\nepsilon = 2.3"))
    before = statement(site)
    assert (before["last_round"], before["epsilon_spent"]) == (2, 0)
    deliver(client)
    site.round(1)
    text = site.run("privacy", "job.toml")
    for words in ["after round 2", "short of its 20 rounds", "spent so far  1.4", "one client's"]:
        assert words in text
    deliver(client)
    assert client.next_task() is None
    assert site.status()["epsilon"] == before["epsilon"]
    site.edit_job("noise_multiplier = 3", "noise_multiplier = 30")
    assert "noise_multiplier was 3" in site.run("privacy", "job.toml", code=1)


def test_it_says_whom_each_mode_guards_against(site):
    site.write_job(server="insecure = true")
    assert statement(site)["epsilon"] is None
    assert "sees each update" in site.run("privacy", "job.toml")
    for noise, trusts_server in [("central", True), ("distributed", False), ("client", False)]:
        write(site, f"epsilon = 1\nsecure_aggregation = true\nnoise = '{noise}'")
        assert ("server" not in statement(site)["against"]) == trusts_server
