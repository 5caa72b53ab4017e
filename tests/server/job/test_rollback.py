from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join
from harness import wait_for
from safetensors.numpy import load_file

MODEL = {"w": np.zeros(2000, np.float32)}
LOSSLESS = "\n[compression]\ndownload = 'none'\nupload = 'none'\npatch = 'fp16'"


def replaced(site, *flags):
    site.run("export", "job.toml", "--before-rollback", *flags, "-o", "old")
    return load_file(site.folder / "old")["w"][0]


@pytest.mark.parametrize("running", [True, False])
def test_a_job_goes_on_with_that_rounds_model_and_momentum(site, running):
    job = "rounds = 9\n[aggregation]\nstrategy = 'fedavgm'\nmomentum = 0.5" + LOSSLESS
    server = site.serve_plainly(MODEL, job, "keep_checkpoints = 3")
    client = join(server)
    for step in [1, 1, 64, 64]:
        deliver(client, step)
    site.round(4)
    doomed = client.next_task()
    weights = doomed.weights
    if not running:
        server.kill()
        server.wait()
    assert "no longer kept" in site.run("rollback", "job.toml", "--round", 1, code=1)
    assert "newest already" in site.run("rollback", "job.toml", "--round", 4, code=1)
    assert "no round 5" in site.run("rollback", "job.toml", "--round", 5, code=1)
    assert "from round 4 to round 2" in site.run("rollback", "job.toml", "--round", 2)
    if not running:
        server = site.serve()

    assert not doomed.submit(weights, examples=1).accepted
    task = client.next_task()
    assert (task.round, task.weights["w"][0]) == (3, 2.5)
    task.submit(task.weights, examples=1)
    assert site.model_after(3)["w"][0] == 2.5 + 0.75

    # What it replaced outlives pruning and restarts.
    for _ in range(6):
        deliver(client)
    site.round(9)
    server.kill()
    server.wait()
    site.serve()
    assert (replaced(site, 1, "--round", 3), replaced(site, 1)) == (67.25, 163.625)
    assert [entry["round"] for entry in site.status()["history"]] == [*range(1, 10)]
    assert "from round 4 to round 2" in site.run("status", "job.toml")


def test_a_finished_job_starts_again_and_the_open_rounds_updates_go(site):
    server = site.serve_plainly(MODEL, "rounds = 2\nclients_per_round = 2" + LOSSLESS)
    clients = [join(server, name) for name in "ab"]
    for client in clients * 2:
        deliver(client, 1)
    wait_for(lambda: site.status()["state"] == "finished")
    site.run("rollback", "job.toml", "--round", 1)
    assert site.status()["state"] == "running"
    deliver(clients[0], 100)
    site.run("rollback", "job.toml", "--round", 0)
    for client in clients:
        deliver(client, 4)
    assert site.model_after(1)["w"][0] == 4
    assert (replaced(site, 1), replaced(site, 2)) == (2, 1)
    site.run("enroll", "job.toml", "admin", "-o", "a.toml")
    assert "no admin" in site.run("rollback", "a.toml", "--round", 0, code=1)


def test_it_gets_past_a_damaged_newest_checkpoint(site):
    server = site.serve_plainly(MODEL, LOSSLESS)
    for _ in range(2):
        deliver(join(server), 1)
    newest = site.folder / "state" / site.round(2)["model_file"]
    server.kill()
    server.wait()
    newest.write_bytes(b"")
    assert "damaged" in site.run("serve", "job.toml", code=1)
    site.run("rollback", "job.toml", "--round", 1)
    deliver(join(site.serve()), 5)
    assert site.model_after(2)["w"][0] == 6


def test_rollbacks_among_busy_clients_leave_every_round_whole(site):
    job = "rounds = 100000\nclients_per_round = 3" + LOSSLESS
    server = site.serve_plainly(MODEL, job, "keep_checkpoints = 0")
    clients = [join(server, name) for name in "abcd"]

    def take_part(client):
        while True:
            deliver(client, 1)

    with ThreadPoolExecutor(4) as pool:
        for client in clients:
            pool.submit(take_part, client)
        try:
            for target in [2, 0, 3, 1, 4, 2, 5, 5]:
                site.round(target + 1)
                site.run("rollback", "job.toml", "--round", target)
            site.round(10)
        finally:
            for client in clients:
                client.close()
    assert site.model_after(10)["w"][0] == 10
    assert " error " not in server.log()


def test_a_stale_task_from_before_it_is_cancelled_for_good(site):
    server = site.serve_plainly(MODEL, "[aggregation]\nstrategy = 'fedbuff'" + LOSSLESS)
    with join(server, "b", state_dir=site.folder / "b") as sleeper:
        sleeper.next_task().weights  # noqa: B018 (it fetches)
    for _ in range(3):
        deliver(join(server), 1)
    site.round(3)
    site.run("rollback", "job.toml", "--round", 2)
    assert join(server, "b", state_dir=site.folder / "b").next_task().round == 3


def test_models_that_both_histories_share_are_not_pruned(site):
    job = "[evaluation]\nevery = 1\nclients = 1\nbest = 'score'\ngoal = 'max'" + LOSSLESS
    client = join(
        site.serve_plainly(MODEL, job, "keep_checkpoints = 3"), kinds=["train", "evaluate"]
    )

    def run(score, examples=1):
        deliver(client, 1, examples=examples)
        deliver(client, metrics={"score": score})

    run(5)
    run(1)
    run(1, examples=0)  # It fails, and so has round 2's model.
    client.next_task().give_back()
    site.run("rollback", "job.toml", "--round", 2)
    for score in range(6, 11):
        run(score)
    assert (replaced(site, 1), replaced(site, 1, "--best")) == (2, 1)
