"""The monitor's port, with peers that are many, slow or wrong."""

import os
import shutil
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from clients import deliver, join
from harness import BUILD, WITH_MONITOR, fetch, scrape, wait_for

CROWDS = {
    "silent": b"",
    "unfinished": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n",
    "not reading": b"GET /dashboard/chart.js HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


def connect(address, request=b""):
    host, port = address.removeprefix("http://").split(":")
    peer = socket.socket()
    # Or the kernels' buffers would take a whole response.
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    peer.settimeout(30)
    peer.connect((host, int(port)))
    peer.sendall(request)
    return peer


def response_to(server, *pieces):
    with connect(server.monitor) as peer, peer.makefile("rb") as response:
        for piece in pieces:
            peer.sendall(piece)
            time.sleep(0.05)
        return response.read()


def descriptors(server):
    return len(list(Path(f"/proc/{server.pid}/fd").iterdir()))


def serve_with_few_files(site, limit):
    site.write_job(job="clients_per_round = 1", server="insecure = true")
    command = [f"--nofile={limit}", BUILD / "fedpress", "serve", "job.toml", *WITH_MONITOR]
    return site.listening(site.start(*command, program=shutil.which("prlimit")))


@pytest.mark.parametrize("crowd", CROWDS)
def test_a_crowd_takes_neither_the_probes_turn_nor_the_jobs_descriptors(site, crowd):
    server = serve_with_few_files(site, 128)
    before = descriptors(server)
    with ExitStack() as peers:
        for _ in range(300):
            peers.enter_context(connect(server.monitor, CROWDS[crowd]))
        began = time.monotonic()
        assert fetch(f"{server.monitor}/healthz") == (200, "ok\n")
        assert time.monotonic() - began < 5
        assert descriptors(server) <= before + 16
        assert deliver(join(server), 1).accepted
        wait_for(lambda: scrape(server.monitor)["fedpress_round"] == 1)


def test_idle_connections_to_the_jobs_port_leave_descriptors_under_a_low_limit(site):
    server = serve_with_few_files(site, 128)
    task = join(server).next_task()
    weights = task.weights
    with ExitStack() as peers:
        for _ in range(300):
            peers.enter_context(connect(server.address))
        assert task.submit(weights, examples=1, timeout=10).accepted
        assert fetch(f"{server.monitor}/healthz")[0] == 200
        site.round(1)
    assert "Too many open files" not in server.log()


def test_a_dashboard_that_is_stuck_in_the_disk_holds_up_neither_probes_nor_metrics(site):
    server = site.serve_plainly(None, flags=WITH_MONITOR)
    pointer = site.folder / "state/CURRENT"
    pointer.unlink()
    os.mkfifo(pointer)  # Whoever reads it waits for ever.
    with ExitStack() as peers:
        for _ in range(100):
            request = b"GET /dashboard/data HTTP/1.1\r\nHost: localhost\r\n\r\n"
            peers.enter_context(connect(server.monitor, request))
        assert fetch(f"{server.monitor}/healthz")[0] == fetch(f"{server.monitor}/readyz")[0] == 200
        assert scrape(server.monitor)["fedpress_round"] == 0


def test_requests_in_pieces_are_answered_and_bad_ones_refused(site):
    server = site.serve_plainly(None, flags=WITH_MONITOR)
    pieces = [b"GET /hea", b"lthz HTTP/1.0\r\n", b"\r", b"\n"]
    assert response_to(server, *pieces).endswith(b"\r\n\r\nok\n")
    assert response_to(server, b"HEAD /readyz HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert response_to(server, b"hello\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert response_to(server, b"GET /absent HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 404")
    endless = b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 20_000
    assert response_to(server, endless[: 64 << 10]).startswith(b"HTTP/1.1 400")
    script = fetch(f"{server.monitor}/dashboard/chart.js")
    assert response_to(server, CROWDS["not reading"]).decode().endswith(script[1])
    ranges = "bytes=" + ",".join(["0-"] * 50)
    assert fetch(f"{server.monitor}/dashboard/chart.js", Range=ranges) == script
