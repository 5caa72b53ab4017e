"""Bad links, through a proxy on loopback."""

import contextlib
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from clients import deliver, join
from harness import PYTHON_ENVIRONMENT, both_doors, both_doors_slow, wait_for
from meddler import Listener, keep_silent
from proxy import DOWN, UP, Proxy, host_and_port

import fedpress

PLAIN = "[compression]\ndownload = 'none'\nupload = 'none'\n"
LINKS = {"grpc": 1, "https": 2}  # Over HTTPS, the lease of a task has a connection of its own.


def ones(megabytes):
    return {"w": np.ones(int(megabytes * 250_000), np.float32)}


@pytest.mark.parametrize("direction", [DOWN, UP])
@both_doors
def test_a_transfer_cut_at_60_percent_resumes_there(site, door, direction):
    server = site.serve_plainly(ones(60), "rounds = 1\n" + PLAIN)
    with Proxy(server.address) as proxy, join(proxy) as client:
        proxy.cut_at[direction] = 36e6
        assert deliver(client, 1).accepted
    assert proxy.connections == LINKS[door] + 1
    assert 60e6 < proxy.moved[direction] < 72e6  # Starting over would take 96e6.
    assert set(site.model_after(1)["w"]) == {2}


@pytest.mark.parametrize("transfer", ["download", "upload", "published"])
@both_doors_slow
def test_a_transfer_that_advances_between_its_cuts_is_not_given_up(site, transfer):
    model = {"w": np.random.default_rng(0).normal(size=4_000_000).astype(np.float32)}
    server = site.serve_plainly(model, "rounds = 1\n" + PLAIN)
    with Proxy(server.address) as proxy, join(proxy, give_up_after=3) as client:
        direction = UP if transfer == "upload" else DOWN
        proxy.cut_at[direction] = proxy.cut_every = 1.5e6
        proxy.bytes_per_second = 4e6
        if transfer == "published":
            assert np.array_equal(client.fetch_model()["w"], model["w"])
        else:
            assert deliver(client, 1).accepted
    assert proxy.connections > 6


def test_the_time_in_which_an_upload_advances_is_no_part_of_an_outage(site):
    server = site.serve_plainly(ones(12), "rounds = 1\n" + PLAIN)
    with Proxy(server.address) as proxy, join(proxy, give_up_after=2) as client:
        task = client.next_task()
        task.fetch()
        proxy.cut_at[UP] = 100_000  # So the second attempt starts from nothing too.
        proxy.cut_every = 10e6
        proxy.bytes_per_second = 4e6
        assert task.submit(task.weights, examples=1).accepted
    assert proxy.connections >= 3


@pytest.mark.parametrize("direction", [DOWN, UP])
def test_a_transfer_that_is_always_cut_within_its_first_frame_is_given_up(site, direction):
    server = site.serve_plainly(ones(4), PLAIN)
    with Proxy(server.address) as proxy, join(proxy, give_up_after=1) as client:
        proxy.cut_at[direction] = proxy.cut_every = 100_000
        with pytest.raises(fedpress.Error) as failure:
            deliver(client, 1)
    assert failure.value.code == "unavailable"


def timed_out(call, *arguments, **options):
    with pytest.raises(fedpress.Error) as failure:
        call(*arguments, **options)
    return failure.value.code == "deadline_exceeded"


@both_doors
def test_after_a_timeout_a_silent_address_is_left_for_the_next(site):
    server = site.serve_plainly(ones(0.1))
    with Listener(keep_silent, like=server.address) as silent:
        addresses = SimpleNamespace(address=f"{silent.address},{server.address}")
        with join(addresses) as client:
            assert timed_out(client.next_task, timeout=0.3)
            assert client.next_task(timeout=5).round == 1  # gRPC would wait for 7 seconds.


@both_doors
def test_after_a_timeout_a_dead_connection_is_replaced_also_for_the_lease(site, door):
    server = site.serve_plainly(ones(0.1), "clients_per_round = 2\nmin_clients = 1\ngrace = '0s'")
    with Proxy(server.address) as proxy, join(proxy) as client:
        task = client.next_task()
        proxy.freeze()
        proxy.delay = 1  # Over HTTPS, the download may open a second link at once.
        assert timed_out(task.fetch, timeout=0.5)
        proxy.delay = 0
        task.fetch(timeout=20)
        deliver(join(server, "b"))
        wait_for(lambda: task.cancelled, 20)  # Pings would take a minute to find out.
    if door == "grpc":  # Over HTTPS, each request that is given up costs a connection.
        assert proxy.connections == 2


@both_doors
def test_a_poll_that_times_out_at_a_live_server_keeps_its_connection(site, door):
    server = site.serve_plainly(ones(0.1), "clients_per_round = 2")
    with Proxy(server.address) as proxy, Listener(keep_silent, like=server.address) as other:
        with join(SimpleNamespace(address=f"{proxy.address},{other.address}")) as client:
            deliver(client)
            assert timed_out(client.next_task, timeout=2)
            assert client.check_in(timeout=5).task is None
        assert other.connections == 0
        if door == "grpc":  # HTTP/1.1 can end a request only by closing its connection.
            assert proxy.connections == 1
    assert "refused" not in server.log()


def test_timeouts_that_are_shorter_than_a_handshake_still_get_through(site):
    """Not over HTTPS, where a call that ends takes its half-made connection with it."""
    with Proxy(site.serve_plainly(ones(0.1)).address) as proxy, join(proxy) as client:
        proxy.delay = 0.6

        def gets_task():
            with contextlib.suppress(fedpress.Error):
                return client.next_task(timeout=0.3)

        assert wait_for(gets_task).round == 1


FOLLOWER = """
import sys, fedpress
client = fedpress.Client(server=sys.argv[1], name="a", insecure=True)
print("round", client.next_task(timeout=20).round)
"""


@both_doors
def test_a_name_that_turns_to_another_host_is_soon_followed(site, door):
    address = site.serve_plainly(ones(0.1)).address
    hosts = site.folder / "hosts"
    hosts.write_text("127.0.0.2 fl.test\n")
    names = {
        "LD_PRELOAD": "libnss_wrapper.so",
        "NSS_WRAPPER_HOSTS": str(hosts),
        "GRPC_DNS_RESOLVER": "native",  # The other does not ask the C library.
    }
    with socket.socket() as old_host:
        old_host.bind(
            ("127.0.0.2", host_and_port(address)[1])
        )  # It does not listen, and so refuses.
        environment = PYTHON_ENVIRONMENT | names
        by_name = address.replace("127.0.0.1", "fl.test")
        app = site.start("-c", FOLLOWER, by_name, program=sys.executable, env=environment)
        refusal = {"grpc": "127.0.0.2", "https": "Failed to connect to fl.test"}[door]
        wait_for(lambda: refusal in app.log())
        hosts.write_text("127.0.0.1 fl.test\n")
        os.utime(hosts, (0, 0))  # So that the change shows within the same second.
        assert app.wait(8) == 0, app.log()


@pytest.mark.parametrize("others", [0, 1], ids=["round closed", "round open"])
@both_doors
def test_a_lost_receipt_counts_once_in_the_model_and_the_residual(site, others):
    step = np.random.default_rng(0).normal(size=10_000).astype(np.float32)
    job = f"clients_per_round = {1 + others}\n[compression]\nupload = 'topk:rate=0.2'"

    def run(lose_receipt):
        server = site.serve_plainly(
            {"w": np.zeros_like(step)}, job, f"state_dir = '{lose_receipt}'"
        )
        with Proxy(server.address) as proxy, ThreadPoolExecutor() as pool, join(proxy) as client:
            proxy.hold = lambda way: lose_receipt and way == DOWN and proxy.moved[UP] > 8000
            for number in (1, 2):
                receipt = pool.submit(deliver, client, step)
                if lose_receipt and number == 1:
                    wait_for(
                        lambda: site.status()["server"]["updates"] if others else site.round(1)
                    )
                    assert not receipt.done()
                    proxy.cut()
                    proxy.hold = lambda way: False
                assert receipt.result().accepted
                if others:
                    deliver(join(server, "b"))
        return site.round(2)["model_sha256"]

    assert run(lose_receipt=True) == run(lose_receipt=False)


@pytest.mark.parametrize(
    ("seconds", "stall"), [(3, "300ms"), pytest.param(100, "10s", marks=pytest.mark.long)]
)
@both_doors
def test_a_slow_transfer_lives_as_long_as_bytes_move(site, door, seconds, stall):
    """One frame takes ten stall timeouts; in the long case, longer than any ping may."""
    job = f"task_lease = '1s'\n{PLAIN}[limits]\nstall_timeout = '{stall}'"
    server = site.serve_plainly(ones(0.7), job)
    with Proxy(server.address) as proxy, ThreadPoolExecutor() as pool, join(proxy) as client:
        task = client.next_task()
        weights = task.weights
        proxy.bytes_per_second = 0.7e6 / seconds
        receipt = pool.submit(task.submit, weights, examples=1)
        wait_for(lambda: proxy.moved[UP] > 0.4e6)
        assert join(server, "b").check_in().task is None  # It has kept its place too.
        assert receipt.result().accepted
    assert proxy.connections == LINKS[door]


@pytest.mark.parametrize("direction", [DOWN, UP])
@both_doors
def test_a_stalled_transfer_frees_its_place(site, door, direction):
    job = f"task_lease = '1s'\n{PLAIN}[limits]\nstall_timeout = '500ms'\ntransfer_mib = 1"
    server = site.serve_plainly(ones(40), job)
    with Proxy(server.address) as proxy, ThreadPoolExecutor() as pool, join(proxy) as stalled:
        proxy.hold = lambda way: proxy.moved[direction] > 5e6
        late = pool.submit(deliver, stalled, 100)
        wait_for(lambda: proxy.hold(direction))
        assert deliver(join(server, "b"), 1).accepted
        # A whole piece fits in the system's buffers, so the HTTPS door has nothing left to send.
        if (door, direction) != ("https", DOWN):
            # An HTTPS socket's own timeout may end the transfer before the queue does.
            assert "transfer had stalled" in server.log() or "request has stalled" in server.log()
        proxy.hold = lambda way: False
        assert not late.result().accepted
    assert set(site.model_after(1)["w"]) == {2}


@both_doors
def test_idle_cuts_during_long_training_lose_no_work(site):
    server = site.serve_plainly(ones(0.1))
    with Proxy(server.address) as proxy, join(proxy) as client:
        task = client.next_task()
        trained = {"w": task.weights["w"] + 1}
        proxy.cut_idle_links(idle=0.4, duration=2)
        assert task.submit(trained, examples=1).accepted
    assert proxy.connections >= 3
    assert set(site.model_after(1)["w"]) == {2}


@pytest.mark.long
def test_pings_keep_a_quiet_link_and_offend_no_server(site):
    server = site.serve_plainly(ones(0.1), "task_lease = '10m'\nround_timeout = '1h'")
    with Proxy(server.address) as proxy, join(proxy) as client:
        task = client.next_task()
        weights = task.weights
        proxy.cut_idle_links(idle=40, duration=130)
        assert task.submit(weights, examples=1).accepted
    assert proxy.connections == 1


DYING_CLIENT = """
import os, sys, fedpress
def die(progress):
    if progress.direction == "upload" and progress.bytes_done > 10e6:
        os.kill(os.getpid(), 9)
client = fedpress.Client(server=sys.argv[1], name="dead", insecure=True, progress=die)
task = client.next_task()
task.submit({"w": task.weights["w"] + 100}, examples=1)
"""


@both_doors
def test_a_dead_clients_place_goes_to_another_and_none_of_its_data_counts(site):
    server = site.serve_plainly(ones(20), f"clients_per_round = 2\ntask_lease = '1s'\n{PLAIN}")
    dead = site.start(
        "-c", DYING_CLIENT, server.address, program=sys.executable, env=PYTHON_ENVIRONMENT
    )
    assert dead.wait(60) == -9
    deliver(join(server), 1)
    deliver(join(server, "b"), 3)
    assert set(site.model_after(1)["w"]) == {3}
    assert site.round(1)["participants"][-1] == {"name": "dead", "outcome": "late", "reason": ""}


@both_doors
def test_with_every_client_gone_the_status_says_so_and_training_resumes(site):
    server = site.serve_plainly(ones(0.1), "round_timeout = '300ms'")
    join(server).next_task().give_back()
    wait_for(lambda: "past round_timeout: 0 clients are training" in site.waiting_for())
    wait_for(lambda: "warning round 1 is waiting" in server.log())
    assert deliver(join(server, "b")).accepted
