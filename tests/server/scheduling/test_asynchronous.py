from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join
from harness import both_doors, wait_for
from proxy import DOWN, UP, Proxy

MODEL = {"w": np.zeros(3)}
FEDBUFF = "[aggregation]\nstrategy = 'fedbuff'\n"


def begin(client, step):
    """Takes a task, and returns it with a function that delivers it."""
    task = client.next_task(timeout=60)
    trained = {"w": task.weights["w"] + step}
    return task, lambda examples=1: task.submit(trained, examples=examples, timeout=60)


@both_doors
def test_versions_keep_the_fast_pace_and_a_slow_update_counts_for_less(site):
    server = site.serve_plainly(MODEL, f"clients_per_round = 2\n{FEDBUFF}learning_rate = 0.5")
    slow_task, finish_slow = begin(join(server, "slow"), 100)
    fast = [join(server, f"fast-{index}") for index in range(3)]
    for number in range(8):
        for index in (number, number + 1):
            assert deliver(fast[index % 3], 1).accepted
        if number == 3:
            site.round(4)
            server.kill()
            server.wait()
            site.serve()
    site.round(8)
    assert not slow_task.cancelled
    assert finish_slow(examples=3).accepted
    deliver(fast[0], 1)
    expected = 0.5 * (8 + (3 * 100 / np.sqrt(1 + 8) + 1) / 4)
    assert site.model_after(9)["w"] == pytest.approx(expected, abs=1e-12)
    assert [entry["staleness"] for entry in site.round(9)["participants"]] == [0, 8]


@both_doors
def test_staleness_and_concurrency_have_limits(site):
    server = site.serve_plainly(MODEL, f"{FEDBUFF}max_staleness = 2\nconcurrency = 3")
    _, finish_in_time = begin(join(server, "in time"), 1)
    late_task, finish_late = begin(join(server, "late"), 100)
    _, finish_fast = begin(fast := join(server), 0)
    assert join(server, "fourth").check_in().task is None
    finish_fast()
    deliver(fast)
    assert finish_in_time().accepted
    wait_for(lambda: late_task.cancelled)
    assert "too late" in finish_late().reason
    assert site.model_after(3)["w"] == pytest.approx(3**-0.5)


@pytest.mark.parametrize("rounds_later", [1, 4], ids=["still live", "history"])
@both_doors
def test_a_stale_updates_lost_receipt_counts_once(site, rounds_later):
    job = f"{FEDBUFF}max_staleness = 3\nstaleness_exponent = 0"
    server = site.serve_plainly({"w": np.zeros(1000)}, job)
    with (
        Proxy(server.address) as proxy,
        ThreadPoolExecutor() as pool,
        join(proxy, "stale") as stale,
    ):
        _, finish = begin(stale, 100)
        other = join(server)
        deliver(other)
        site.round(1)
        sent = proxy.moved[UP]
        proxy.hold = lambda way: way == DOWN and proxy.moved[UP] > sent + 2000
        receipt = pool.submit(finish)
        site.round(2)
        for _ in range(rounds_later):
            deliver(other)
        site.round(2 + rounds_later)
        assert not receipt.done()
        server.kill()
        server.wait()
        site.serve()
        proxy.cut()
        proxy.hold = lambda way: False
        assert receipt.result().accepted
    assert site.status()["round"] == 2 + rounds_later
    assert set(site.model_after(2 + rounds_later)["w"]) == {100}


@both_doors
def test_racing_clients_are_each_counted_once(site):
    server = site.serve_plainly(
        MODEL, f"rounds = 60\nclients_per_round = 3\n{FEDBUFF}staleness_exponent = 0"
    )

    def run(index):
        with join(server, str(index)) as client:
            return index * sum(
                task.submit({"w": task.weights["w"] + index}, examples=1).accepted
                for task in client
            )

    with ThreadPoolExecutor(8) as pool:
        acknowledged = sum(pool.map(run, range(8)))
    assert site.model_after(60)["w"] == pytest.approx(acknowledged / 3)
