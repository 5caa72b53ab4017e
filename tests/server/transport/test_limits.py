import json
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from threading import Barrier
from urllib.parse import quote

import grpc
import numpy as np
import pytest
from clients import deliver, join
from harness import both_doors, both_doors_slow, wait_for, without_sanitizers
from proxy import host_and_port

import fedpress

MODEL = {"w": np.ones(3)}


def refusal_of(server, method, message, name="a"):
    """Makes a call without the SDK, which would not send it."""
    path = f"/fedpress.v1.Federation/{method}"
    if server.address == server.grpc_address:
        channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        metadata = [("fedpress-name-bin", name.encode())]
        with channel, pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary(path)(message, metadata=metadata, timeout=20)
        return refusal.value.details()
    headers = {"Content-Type": "application/proto", "Fedpress-Name": quote(name)}
    with closing(HTTPConnection(*host_and_port(server.address), timeout=20)) as connection:
        with suppress(ConnectionError):  # The door need not read what it has refused.
            connection.request("POST", path, message, headers)
        return json.load(connection.getresponse())["message"]


def memory(server, field):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


@without_sanitizers
@both_doors_slow
def test_memory_does_not_grow_with_clients(site):
    def peak_mib(clients):
        job = f"clients_per_round = {clients}\n[compression]\ndownload = 'none'\nupload = 'none'"
        model = {"w": np.ones(2_000_000, np.float32)}
        server = site.serve_plainly(
            model, job + "\n[limits]\ntransfer_mib = 16", f"state_dir = '{clients}'"
        )
        together = Barrier(clients)

        def take_part(index):
            with join(server, str(index), give_up_after=0) as client:  # So none is cut off.
                task = client.next_task()
                weights = task.weights
                together.wait(60)
                assert task.submit(weights, examples=1).accepted

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(take_part, range(clients)))
        assert site.round(1)["clients"] == clients
        return memory(server, "VmHWM")

    few, many = peak_mib(4), peak_mib(64)
    print(f"peak memory: {few:.0f} MiB with 4 clients, {many:.0f} MiB with 64")
    assert many < few + 32  # The 60 further updates come to 458 MiB.


@without_sanitizers
@pytest.mark.parametrize("at_relay", [False, True], ids=["root", "relay"])
@both_doors_slow
def test_a_connection_that_idles_after_a_fast_upload_holds_little_memory(site, at_relay):
    job = "clients_per_round = 100\n[compression]\nupload = 'none'\n[tls]\nrelays = ['r']"
    server = site.serve_plainly({"w": np.ones(1_000_000, np.float32)}, job)
    if at_relay:
        site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
        server = site.start_relay("r.toml")
    used = []
    with ExitStack() as connected:
        for index in range(80):
            assert deliver(connected.enter_context(join(server, str(index)))).accepted
            used.append(memory(server, "RssAnon"))
    each = (used[79] - used[15]) / 64
    print(f"{1024 * each:.0f} KiB for each connection")
    assert each < 0.3


@without_sanitizers
@both_doors_slow
def test_memory_descriptors_and_disk_level_off_over_500_rounds(site):
    job = "rounds = 501\nclients_per_round = 2\n[compression]\npatch = 'quant'"
    server = site.serve_plainly({"w": np.ones(100_000, np.float32)}, job)

    def run_until(first, last):
        for number in range(first, last + 1):
            if number % 7 == 0:
                join(server, f"fickle-{number}").next_task().give_back()
            for name in "ab":
                with join(server, f"{name}-{number}") as client:
                    deliver(client, np.linspace(0, 1, 100_000))
        site.round(last)
        wait_for(lambda: "more updates" in site.waiting_for())
        paths = (site.folder / "state").rglob("*")
        files = [path for path in paths if path.is_file() and path.suffix != ".json"]
        descriptors = len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
        return memory(server, "RssAnon"), descriptors, sum(path.stat().st_size for path in files)

    early, late = run_until(1, 100), run_until(101, 500)
    print(f"MiB, descriptors and bytes of disk: {early} after 100 rounds, {late} after 500")
    assert late[0] < early[0] + 8
    assert late[1] <= early[1] + 4
    assert late[2] <= early[2] * 1.05


@both_doors
def test_an_upload_runs_no_further_ahead_of_the_server_than_its_window(site):
    job = "[compression]\ndownload = 'none'\nupload = 'none'\n[limits]\ntransfer_mib = 4"
    server = site.serve_plainly({"w": np.zeros(20_000_000, np.float32)}, job)
    leads = []

    def note_lead(progress):
        if progress.direction == "upload":
            drafts = site.folder.glob("state/epoch-*/.*.draft")
            with suppress(FileNotFoundError):  # The last frame makes it an update.
                # The reserved model is a draft too, but of the whole size.
                sizes = [size for draft in drafts if (size := draft.stat().st_size) < 80_000_000]
                leads.extend(progress.bytes_done - size for size in sizes)

    assert deliver(join(server, progress=note_lead), 1).accepted
    assert len(leads) > 50
    assert max(leads) <= 4 * 2**20  # The window, and the frame in the server's hand.


@both_doors
def test_a_short_update_in_a_longer_ones_file_is_whole_and_no_spare_outlives_the_job(site):
    job = "rounds = 3\n[compression]\ndownload = 'none'\nupload = 'zstd'"
    server = site.serve_plainly({"w": np.zeros(100_000, np.float32)}, job)
    client = join(server)
    noise = np.random.default_rng(0).integers(2**20, size=100_000).astype(np.float32)

    def spares():
        return list(site.folder.glob("state/epoch-*/.*.draft/*"))

    deliver(client, noise)
    assert wait_for(spares)[0].stat().st_size > 100_000
    deliver(client, 1)
    task = client.next_task()
    assert [spare.stat().st_size < 10_000 for spare in spares()] == [True]
    assert np.array_equal(task.weights["w"], noise + 1)
    task.submit(task.weights, examples=1)
    wait_for(lambda: "the job is finished" in server.log())
    assert not spares()


@both_doors
def test_a_connection_past_the_limit_is_told_why_and_gets_in_later(site):
    server = site.serve_plainly(MODEL, "[limits]\nconnections = 2")
    target = host_and_port(server.address)
    with socket.create_connection(target), socket.create_connection(target):
        with pytest.raises(fedpress.Error, match="its limit of 2 connections"):
            join(server, give_up_after=0).next_task()
        patient = join(server)
        with pytest.raises(fedpress.Error, match="is up"):
            patient.next_task(timeout=0.2)
    assert deliver(patient).accepted


@both_doors
def test_a_client_that_asks_too_often_is_slowed_and_others_are_not(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2\n[limits]\nrequests_per_second = 5")
    eager = join(server, give_up_after=0)
    with pytest.raises(fedpress.Error, match="5 requests a second"):
        list(eager.check_in() for _ in range(1000))
    assert deliver(join(server, "b", give_up_after=0)).accepted


@pytest.mark.parametrize("megabytes", [2, 50])
@both_doors
def test_a_message_past_the_limit_is_refused_with_its_size(site, door, megabytes):
    server = site.serve_plainly(MODEL)
    refusal = refusal_of(server, "CheckIn", bytes(megabytes * 10**6))
    wording = {"grpc": "{}000000 vs. 1049600", "https": "may have 1049600 bytes, and has {}000000"}
    assert wording[door].format(megabytes) in refusal
    assert deliver(join(server)).accepted


def empty(shape=(0,)):
    return {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (lambda: {"w" * 4097: empty()}, "name may have 4096 bytes"),
        (lambda: {"w": empty([0] * 33)}, "32"),
        (lambda: {"w": empty([2**30, 2**30])}, "2^48"),
        (lambda: {str(number): empty() for number in range(250_002)}, "may have 250000 tensors"),
    ],
)
def test_a_model_past_a_limit_is_refused(site, header, cause):
    text = json.dumps(header()).encode()
    (site.folder / "large").write_bytes(struct.pack("<Q", len(text)) + text)
    assert cause in site.run("init", "job", "--model", "large", code=1)


@both_doors
def test_what_clients_say_stays_text(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2")
    for hostile in ["a\nb", "\x1b[2J", "\u202e", "\x9b"]:
        with pytest.raises(fedpress.Error, match="client name"):
            join(server, hostile)
        assert "client name" in refusal_of(server, "Release", b"", hostile)
    for name in ["{} %s ../é", "$(x) <b>"]:
        deliver(join(server, name), metrics={"{0} %n": 1})
    site.round(1)
    shown = server.log() + site.run("status", "job.toml", "--round", 1)
    assert all(line.isprintable() for line in shown.split("\n"))
    assert "{} %s ../é: accepted, 1 example, {0} %n 1;" in shown
    assert all(re.match(r"\d{4}-", line) for line in server.log().splitlines())
