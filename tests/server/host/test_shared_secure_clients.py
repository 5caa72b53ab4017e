"""Clients that take any job, where secure rounds hold them until they have a cohort."""

import time

import numpy as np
from clients import Crowd, join
from harness import both_doors, wait_for
from submitting import model_of, status_of, submit

MODEL = {"w": np.zeros(4)}


def secure(clients, more=""):
    return f"clients_per_round = {clients}\n{more}\n[privacy]\nsecure_aggregation = true"


def work(client):
    """Returns the job of each task, and its receipt."""
    done = []
    while task := client.next_task(timeout=60):
        receipt = task.submit({"w": task.weights["w"] + 1}, examples=1, timeout=60)
        done.append((task.job, receipt))
    return done


def test_a_secure_job_with_too_few_clients_takes_none_from_another_job(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2\nrounds = 8")
    submit(site, "secret", secure(3, "rounds = 1"))
    with Crowd() as crowd:
        pair = [crowd.start(work, join(server, name, job="*")) for name in "ab"]
        assert list(site.model_after(8)["w"]) == [8] * 4
        assert status_of(site, "secret")["server"]["updates"] == 0

        third = crowd.start(work, join(server, "c", job="*"))
        assert [len(done.result()) for done in [*pair, third]] == [9, 9, 1]


@both_doors
def test_secure_jobs_that_each_need_every_client_take_turns(site):
    server = site.serve_plainly(MODEL, secure(4, "rounds = 4"))
    for name in ["second", "third"]:
        submit(site, name, secure(4, "rounds = 4"))
    with Crowd() as crowd:
        sites = [crowd.start(work, join(server, name, job="*")) for name in "abcd"]
        done = [future.result() for future in sites]
    assert all(receipt.accepted for tasks in done for _, receipt in tasks)
    order = [job for job, _ in done[0]]
    assert order == order[:3] * 4
    assert list(model_of(site, "third", 4)["w"].round(1)) == [4] * 3


def test_a_round_that_does_not_fill_lets_go_of_those_that_take_any_job_and_keeps_the_others(site):
    server = site.serve_plainly(MODEL, secure(3, "rounds = 1\nround_timeout = '1s'"))
    join(server, "gone").next_task(timeout=60).give_back()
    with Crowd() as crowd:
        named = crowd.deliver(join(server, "named"), 2)
        shared = crowd.deliver(join(server, "shared", job="*"), 100)
        time.sleep(2)
        assert not shared.done()  # It has nothing else to do.
        submit(site, "other")
        receipt = shared.result()
        assert not receipt.accepted
        assert "has not filled within round_timeout" in receipt.reason
        wait_for(lambda: site.waiting_for().startswith("2 more updates"))

        crowd.run_round([join(server, "late"), join(server, "later")], [2, 5])
        assert named.result().accepted
    assert list(site.model_after(1)["w"].round(1)) == [3] * 4
