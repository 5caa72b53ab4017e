"""The limits on how often, and how soon again, a client is in a round."""

import itertools

import pytest
from clients import deliver, join
from harness import both_doors, wait_for
from private_jobs import SMALL, googles_epsilon, restart, serve

import fedpress


def is_offered_a_task(server, name):
    with join(server, name) as client:
        return client.check_in().task is not None


def run(site, server, names):
    for name in names:
        number = site.status()["round"] + 1
        with join(server, name) as client:
            assert deliver(client).accepted
        site.round(number)


def rounds_by_client(history):
    rounds = {}
    for number, names in enumerate(history, 1):
        for name in names:
            rounds.setdefault(name, []).append(number)
    return rounds


@both_doors
def test_limits_hold_through_restarts_and_rollbacks(site):
    server = site.serve_plainly(SMALL, "[selection]\nmax_rounds = 2\nmin_separation = 3")
    run(site, server, "ab")
    assert "barred by the limits" in wait_for(site.waiting_for)
    server = restart(site, server)
    assert not is_offered_a_task(server, "a")
    run(site, server, "cab")

    # Rounds 2 to 5 still count, and the next round is the sixth to run.
    site.run("rollback", "job.toml", "--round", 1)
    for _ in range(2):
        assert join(server, "a").check_in().finished
        assert join(server, "b").next_task() is None
        server = restart(site, server)
    run(site, server, "cd")
    server.kill()
    server.wait()
    site.run("rollback", "job.toml", "--round", 0)
    server = site.serve()
    assert not is_offered_a_task(server, "d")
    run(site, server, "ef")
    run(site, server, "d")


def test_a_barred_client_still_evaluates(site):
    job = "rounds = 2\n[selection]\nmax_rounds = 1\n[evaluation]\nclients = 1\nevery = 1"
    client = join(site.serve_plainly(SMALL, job), kinds=["train", "evaluate"])
    deliver(client)
    task = client.next_task(timeout=60)
    task.fetch()
    assert task.submit(examples=1, metrics={"loss": 1}).accepted
    answer = client.check_in()
    assert (answer.task, answer.finished) == (None, False)


def test_a_task_from_before_the_limit_was_set_is_turned_down(site):
    server = site.serve_plainly(SMALL)
    client = join(server)
    deliver(client)
    task = client.next_task(timeout=60)
    task.fetch()
    site.edit_job("clients_per_round = 1", "clients_per_round = 1\n[selection]\nmin_separation = 2")
    restart(site, server)
    assert not task.submit(task.weights, examples=1, timeout=60).accepted


def test_a_job_lasts_its_rounds_although_its_first_clients_have_spent_the_budget(site):
    job = "rounds = 5\n[selection]\nmax_rounds = 2"
    server = serve(site, "clip_norm = 1\nepsilon = 2", job)
    run(site, server, "aabbc")
    status = site.status()
    assert status["state"] == "finished"
    assert status["epsilon"] == pytest.approx(
        googles_epsilon(status["privacy"]["noise_multiplier"], 2)
    )
    assert 1.99 < status["epsilon"] <= 2
    site.edit_job("max_rounds = 2", "max_rounds = 3")
    assert "selection.max_rounds was 2" in site.run("serve", "job.toml", "--check", code=1)


def test_a_round_whose_record_is_lost_is_charged_to_everyone(site):
    server = serve(site, "clip_norm = 1\nnoise_multiplier = 2", "[selection]\nmax_rounds = 1")
    run(site, server, "ab")
    next(site.folder.glob("state/*/round-000001-*.json")).unlink()
    run(site, restart(site, server), "a")
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(2, 2))


def test_a_lost_record_does_not_let_the_job_pass_its_budget(site):
    privacy = "clip_norm = 1\nnoise_multiplier = 2\nepsilon = 2.5"
    server = serve(site, privacy, "[selection]\nmax_rounds = 1")
    run(site, server, "ab")
    next(site.folder.glob("state/*/round-000001-*.json")).unlink()
    with join(restart(site, server), "a") as client:
        assert client.check_in().finished
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(2, 1))


def train(task, index):
    task.submit(task.weights, examples=1, metrics={str(index): 1})


@pytest.mark.parametrize("aggregation", [{}, {"strategy": "fedbuff"}])
def test_a_simulated_fleet_keeps_to_them(aggregation):
    limits = {"max_rounds": 3, "min_separation": 4}
    settings = {"selection": limits, "aggregation": aggregation}
    result = fedpress.simulate(
        SMALL, train=train, clients=30, clients_per_round=3, rounds=20, settings=settings, workers=1
    )
    rounds = rounds_by_client(entry["metrics"] for entry in result.history).values()
    assert max(map(len, rounds)) == 3
    assert min(b - a for own in rounds for a, b in itertools.pairwise(own)) >= 4
    with pytest.raises(fedpress.Error, match="min_separation needs 12 clients, and there are 11"):
        fedpress.simulate(SMALL, train=train, clients=11, clients_per_round=3, settings=settings)
    with pytest.raises(fedpress.Error, match="max_rounds needs 20 clients, and there are 19"):
        fedpress.simulate(
            SMALL, train=train, clients=19, clients_per_round=3, rounds=20, settings=settings
        )
