"""The server is killed at seeded random moments, and the job does not notice."""

import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join
from faulty_disk import FaultyDisk
from harness import both_doors_slow, wait_for
from proxy import UP, Proxy

import fedpress

KILLS = int(os.environ.get("FEDPRESS_KILLS", "30"))
MODEL = {"w": np.linspace(-1, 1, 70_000, dtype=np.float32).reshape(200, -1), "steps": np.array(0)}
JOB = """rounds = 1000000
clients_per_round = 3
[compression]
"""
CODECS = {
    "entropy": 'upload = "entropy:bits=1"\npatch = "entropy:bits=1"',
    "budget": "budget_bits = 0.1",
}


def train(client, index):
    """Returns the rounds that it was acknowledged for. Each step depends on all earlier ones."""
    acknowledged = []
    try:
        for task in client:
            w = task.weights["w"]
            trained = {"w": w + np.sin(w * (index + 2)) / 50, "steps": task.weights["steps"] + 1}
            assert task.submit(trained, examples=index + 1).accepted
            acknowledged.append(task.round)
    except fedpress.Error as error:
        if error.code != "cancelled":
            raise
    return acknowledged


def run_job(site, server, meanwhile):
    """Returns the record of the last round that `meanwhile` asks for."""
    clients = [join(server, f"client-{index}") for index in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(train, client, index) for index, client in enumerate(clients)]
        try:
            last = meanwhile()
            for number in [*range(100, last, 100), last]:  # Each wait has a limit.
                record = site.round(number)
        finally:
            for client in clients:
                client.close()
            acknowledged = [result.result() for result in results]
    for rounds in acknowledged:
        assert rounds == list(range(1, len(rounds) + 1))  # A lost update would be asked for again.
    return record


@pytest.mark.parametrize(("power_cuts", "codecs"), [(False, "entropy"), (True, "budget")])
@both_doors_slow
@pytest.mark.timeout(max(900, 4 * KILLS))
def test_kills_change_no_bit_of_the_model(site, power_cuts, codecs):
    job = JOB + CODECS[codecs]
    dice = random.Random(power_cuts)
    disk = FaultyDisk(site)
    keep = "keep_checkpoints = 3"
    first = site.serve_plainly(MODEL, job, keep, env=disk.environment())

    def kill_again_and_again():
        first.kill()
        first.wait()
        for _ in range(KILLS):
            if power_cuts and dice.random() < 0.7:
                disk.cut_power(dice, luck=dice.choice([0, 0, 0.5]))
            if dice.random() < 0.7:  # At a write, a sync or a rename; start-up has some too.
                server = site.start("serve", "job.toml", env=disk.environment(dice.randint(1, 150)))
            else:
                server = site.serve(env=disk.environment())
                time.sleep(dice.uniform(0, 0.4))
                server.kill()
            assert server.wait(60) == -signal.SIGKILL, server.log()
            assert " error " not in server.log()
        site.serve(env=disk.environment())
        return site.status()["round"] + 2

    broken = run_job(site, first, kill_again_and_again)
    assert broken["round"] > KILLS / 5
    site.processes[-1].kill()
    (site.folder / "state").rename(site.folder / "broken state")
    unbroken = run_job(site, site.serve_plainly(MODEL, job), lambda: broken["round"])
    assert broken["model_sha256"] == unbroken["model_sha256"]
    print(f"{KILLS} kills in {broken['round']} rounds")


def test_a_power_cut_at_each_step_of_start_up_loses_no_update(site):
    """A server that starts moves the open round's updates into a folder of its own."""
    dice = random.Random(1)
    disk = FaultyDisk(site)
    server = site.serve_plainly(MODEL, "clients_per_round = 6", env=disk.environment())
    for name in "abcde":
        with join(server, name) as client:
            assert deliver(client).accepted
    server.kill()
    server.wait()

    def is_killed_at(step):
        server = site.start("serve", "job.toml", env=disk.environment(step))
        wait_for(lambda: server.poll() is not None or "listening on" in server.log())
        server.kill()
        server.wait()
        disk.cut_power(dice, luck=0.5)
        return "listening on" not in server.log()

    assert next(step for step in itertools.count(1) if not is_killed_at(step)) > 5
    assert "the spool has 5 updates" in site.processes[-1].log()


@both_doors_slow
def test_sigterm_ends_the_server_in_ten_seconds_whatever_its_clients_do(site):
    model = {"w": np.ones(8_000_000, np.float32)}
    server = site.serve_plainly(model, "rounds = 1\nclients_per_round = 2")
    with (
        Proxy(server.address) as proxy,
        ThreadPoolExecutor() as pool,
        join(proxy) as stuck,
        join(server, "b") as waiting,
    ):
        proxy.hold = lambda direction: direction == UP and proxy.moved[UP] > 2_000_000
        receipt = pool.submit(deliver, stuck, 4)
        deliver(waiting, 2)
        finished = pool.submit(waiting.next_task)
        wait_for(lambda: proxy.hold(UP))
        server.terminate()
        assert server.wait(10) == 0
        proxy.hold = lambda direction: False
        site.serve()
        assert receipt.result().accepted
        finished.result()
    assert set(site.model_after(1)["w"]) == {4}


def test_sigterm_does_not_wait_for_start_up(site):
    os.mkfifo(site.folder / "job.toml")
    server = site.start("serve", "job.toml")
    with (site.folder / "job.toml").open("w"):  # It returns once the server is reading.
        server.terminate()
        assert server.wait(10) == 0
