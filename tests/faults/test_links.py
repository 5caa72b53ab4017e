"""Bad links, through a proxy on loopback."""

import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from clients import deliver, join
from harness import PYTHON_ENVIRONMENT, wait_for
from proxy import DOWN, UP, Proxy

import fedpress

PLAIN = "[compression]\ndownload = 'none'\nupload = 'none'\n"


def ones(megabytes):
    return {"w": np.ones(int(megabytes * 250_000), np.float32)}


@pytest.mark.parametrize("direction", [DOWN, UP])
def test_a_transfer_cut_at_60_percent_resumes_there(site, direction):
    server = site.serve_plainly(ones(60), "rounds = 1\n" + PLAIN)
    with Proxy(server.address) as proxy, join(proxy) as client:
        proxy.cut_at[direction] = 36e6
        assert deliver(client, 1).accepted
    assert proxy.connections == 2
    assert 60e6 < proxy.moved[direction] < 72e6  # Starting over would take 96e6.
    assert set(site.model_after(1)["w"]) == {2}


@pytest.mark.parametrize("code", [1, 2, 11], ids=["protocol", "internal", "calm"])
def test_a_call_whose_stream_is_reset_is_made_again(code):
    """Load balancers do that, and so does gRPC itself under load. The numbers are RFC 9113's."""
    headers, reset, settings = 1, 3, 4

    def frame(kind, stream, payload=b""):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, 0, stream) + payload

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        server = SimpleNamespace(address=f"127.0.0.1:{listener.getsockname()[1]}")
        with join(server) as client:
            pool.submit(client.next_task, timeout=30)
            with listener.accept()[0] as link, link.makefile("rb") as incoming:
                link.settimeout(20)
                incoming.read(24)  # The preface.
                link.sendall(frame(settings, 0))
                calls = 0
                while calls < 3:
                    size = int.from_bytes(incoming.read(3))
                    kind, _, stream = struct.unpack(">BBI", incoming.read(6))
                    incoming.read(size)
                    if kind == headers:
                        calls += 1
                        link.sendall(frame(reset, stream, code.to_bytes(4)))


def test_a_fault_that_the_server_itself_reports_reaches_the_app():
    class Broken(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.INTERNAL, "a plug-in has failed")
            )

    server = grpc.server(ThreadPoolExecutor(1), [Broken()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with (
        join(SimpleNamespace(address=address)) as client,
        pytest.raises(fedpress.Error, match="a plug-in has failed") as failure,
    ):
        client.next_task(timeout=20)
    server.stop(0)
    assert failure.value.code == "internal"


@pytest.mark.parametrize("others", [0, 1], ids=["round closed", "round open"])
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
def test_a_slow_transfer_lives_as_long_as_bytes_move(site, seconds, stall):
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
    assert proxy.connections == 1


@pytest.mark.parametrize("direction", [DOWN, UP])
def test_a_stalled_transfer_frees_its_place(site, direction):
    job = f"task_lease = '1s'\n{PLAIN}[limits]\nstall_timeout = '500ms'\ntransfer_mib = 1"
    server = site.serve_plainly(ones(40), job)
    with Proxy(server.address) as proxy, ThreadPoolExecutor() as pool, join(proxy) as stalled:
        proxy.hold = lambda way: proxy.moved[direction] > 5e6
        late = pool.submit(deliver, stalled, 100)
        wait_for(lambda: proxy.hold(direction))
        assert deliver(join(server, "b"), 1).accepted
        assert "whose transfer had stalled" in server.log()
        proxy.hold = lambda way: False
        assert not late.result().accepted
    assert set(site.model_after(1)["w"]) == {2}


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


def test_with_every_client_gone_the_status_says_so_and_training_resumes(site):
    server = site.serve_plainly(ones(0.1), "round_timeout = '300ms'")
    join(server).next_task().give_back()
    wait_for(lambda: "past round_timeout: 0 clients are training" in site.waiting_for())
    wait_for(lambda: "warning round 1 is waiting" in server.log())
    assert deliver(join(server, "b")).accepted
