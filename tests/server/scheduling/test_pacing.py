import hashlib
import hmac
import json
import math
import socket
import time
from collections import Counter

import numpy as np
import pytest
from clients import Crowd, deliver, join
from etcd import Etcd
from harness import both_doors, both_doors_slow, free_port, wait_for
from safetensors.numpy import save_file

MODEL = {"w": np.zeros(4, np.float32)}
RELAYS = "\n[tls]\nrelays = ['r']\n[cluster]\nrelay_timeout = '3s'"


@pytest.fixture
def crowd():
    with Crowd() as crowd:
        yield crowd


def work(client, seconds=0.1):
    for task in client:
        time.sleep(seconds)
        task.submit(task.weights, examples=1)


def ask_briefly(client):
    while not (answer := client.check_in()).finished:
        if answer.task:
            time.sleep(0.1)
            answer.task.submit(answer.task.weights, examples=1)
        time.sleep(answer.come_back_after)


def names_in(record):
    return {client["name"] for client in record["participants"] if client["outcome"] == "accepted"}


def turns(site, rounds):
    return Counter(name for number in rounds for name in names_in(site.round(number)))


def with_relay(site):
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    return site.start_relay("r.toml")


def restart(site, server):
    server.kill()
    server.wait()
    return site.serve()


def booked(site):
    file = site.folder / "state/PACING"
    slots = json.loads(file.read_text())["calendars"][0] if file.exists() else []
    return sum(devices for _, devices in slots)


def send_away(server, names):
    """How long each is told to stay away."""
    answers = []
    for name in names:
        with join(server, str(name)) as client:
            answers.append(client.check_in().come_back_after)
    return answers


@both_doors_slow
def test_a_client_that_asks_briefly_has_its_share_beside_those_that_wait(site, crowd):
    server = site.serve_plainly(MODEL, "rounds = 22\nclients_per_round = 2")
    for number in range(4):
        crowd.start(work, join(server, f"desktop-{number}"))
    site.round(2)
    crowd.start(ask_briefly, join(server, "phone"))
    assert 3 <= turns(site, range(3, 23))["phone"] <= 14  # Its share is 8.


@both_doors
def test_asking_again_does_not_bring_a_clients_time_nearer(site):
    server = site.serve_plainly(MODEL)
    busy = join(server, "busy").next_task()
    first = send_away(server, range(40))[-1]
    assert first > 8  # Three come in each round, and the first is taken to last a second.
    assert first - 3 < send_away(server, [39])[0] <= first
    busy.give_back()
    assert join(server, "39").check_in().task is None
    assert join(server, "newcomer").check_in().task is not None


@both_doors_slow
def test_the_gap_between_a_clients_rounds_survives_a_restart_and_a_rollback(site):
    server = site.serve_plainly(MODEL, "[selection]\nmin_gap = '1h'")
    assert deliver(join(server, "a")).accepted
    site.round(1)
    assert 3500 < send_away(server, "a")[0] < 2 * 3600
    server = restart(site, server)
    assert 3500 < send_away(server, "a")[0] < 2 * 3600
    assert deliver(join(server, "b")).accepted
    site.round(2)
    site.run("rollback", "job.toml", "--round", 0)
    server = restart(site, server)
    assert min(send_away(server, "ab")) > 3500

    site.edit_job("1h", "1s")
    assert deliver(join(restart(site, server), "a")).accepted


def test_a_task_from_before_cannot_get_around_the_gap(site):
    job = "[aggregation]\nstrategy = 'fedbuff'\n[selection]\nmin_gap = '1h'"
    server = site.serve_plainly(MODEL, job)
    stale = join(server, "a").next_task()
    deliver(join(server, "b"))
    site.round(1)
    assert deliver(join(server, "a")).accepted
    site.round(2)
    assert not stale.submit(stale.weights, examples=1).accepted


@pytest.mark.fleet
@both_doors
def test_the_gap_holds_at_a_relay_that_has_never_seen_the_client(site):
    root = site.serve_plainly(MODEL, "[selection]\nmin_gap = '1h'" + RELAYS)
    deliver(join(root, "a"))
    site.round(1)
    relay = with_relay(site)
    with join(relay, "b") as client:
        deliver(client)
        site.round(2)
        wait_for(lambda: client.check_in().come_back_after > 3500)
    assert send_away(relay, "a")[0] > 3500
    assert send_away(root, "b")[0] > 3500


def test_a_restarted_server_books_after_those_that_it_has_sent_away(site):
    server = site.serve_plainly(MODEL, "[selection]\nmax_waiting = 10")
    site.run("pause", "job.toml")
    latest = max(send_away(server, range(60)))
    file = site.folder / "state/PACING"
    wait_for(lambda: booked(site) > 45)
    assert "the fleet is larger than selection.max_waiting" in server.log()
    server = restart(site, server)
    assert np.median(send_away(server, range(100, 120))) > latest / 2

    server.kill()
    server.wait()
    for damage in ["", '{"job": 1}', file.read_text().replace("[[[", '[[["x",')]:
        file.write_text(damage)
        server = site.serve()
        assert "pacing starts afresh" in server.log()
        assert send_away(server, ["new"])[0] < latest / 4
        server.kill()
        server.wait()


@pytest.mark.fleet
@both_doors
def test_the_next_leader_has_the_calendar_and_the_gaps(site):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    save_file(MODEL, site.folder / "model.safetensors")
    job = "clients_per_round = 1\n[selection]\nmax_waiting = 10\nmin_gap = '1h'\n"
    job += f"[cluster]\netcd = {Etcd(site).addresses}\nlease = '3s'"
    site.write_job(job=job, server=f"insecure = true\naddress = {addresses}")
    leader = site.serve(*site.listen_flags(addresses[0]))
    standby = site.start("serve", "job.toml", *site.listen_flags(addresses[1]))
    with join(leader, "a") as client:
        task = client.next_task()
        time.sleep(3)  # So a round is known to take that long.
        task.submit(task.weights, examples=1)
    site.round(1)
    site.run("pause", "job.toml")
    latest = max(send_away(leader, range(100)))
    wait_for(lambda: booked(site) > 90)

    leader.kill()
    site.listening(standby)
    assert send_away(standby, "a")[0] > 3500
    assert np.median(send_away(standby, range(100, 120))) > latest / 2


@pytest.mark.fleet
def test_a_sleeper_that_finds_no_server_sleeps_again(site, crowd):
    site.door = "https"
    server = site.serve_plainly(MODEL, "[selection]\nmax_waiting = 0")
    site.run("pause", "job.toml")
    send_away(server, range(30))
    crowd.start(work, join(server, "sleeper"))
    time.sleep(1)  # It is told to come back in about ten.
    server.kill()
    server.wait()
    port = int(server.address.rsplit(":", 1)[1])
    with socket.create_server(("127.0.0.1", port)) as wall:
        wall.settimeout(60)
        attempts = []
        while len(attempts) < 2 or attempts[-1] - attempts[-2] < 3.5:
            wall.accept()[0].close()
            attempts.append(time.monotonic())
    # Pauses that only grew would have come to over three seconds before one was that long.
    assert attempts[-2] - attempts[0] < 3.2


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("[selection]\nmin_gap = 3", "a duration with its unit"),
        ("[selection]\nmax_absence = '50d'", "from 1 second to 49 days"),
        ("[selection]\nmax_waiting = -1", "selection.max_waiting"),
        (
            "[selection]\nmin_gap = '1h'\n"
            "[privacy]\nclip_norm = 1\nepsilon = 1\nsampling_rate = 0.1",
            "takes every drawn client",
        ),
    ],
)
def test_bad_settings_are_refused(site, job, cause):
    site.write_job(job=job, server="insecure = true")
    assert cause in site.run("serve", "job.toml", code=1)


@pytest.mark.fleet
@pytest.mark.parametrize(
    "tables",
    [
        "",
        "[aggregation]\nstrategy = 'fedbuff'\nconcurrency = 4",
        "[privacy]\nsecure_aggregation = true",
        "[evaluation]\nclients = 3\nevery = 5",
    ],
    ids=["plain", "fedbuff", "secure", "evaluation"],
)
@both_doors
def test_a_paced_fleet_fills_its_rounds_without_waiting(site, crowd, tables):
    job = f"rounds = 30\nclients_per_round = 3\n[selection]\nmax_waiting = 0\n{tables}"
    server = site.serve_plainly(MODEL, job)
    ends = [
        crowd.start((work, ask_briefly)[number % 2], join(server, f"{number % 2}-{number}"))
        for number in range(30)
    ]
    for number in range(4):
        crowd.start(work, join(server, f"judge-{number}", kinds=["train", "evaluate"]))
    site.round(20)
    assert site.status()["server"]["waiting_clients"] == 0
    assert turns(site, range(1, 31)).total() == 90
    later = turns(site, range(16, 31))
    assert sum(count for name, count in later.items() if name.startswith("1-")) > 5  # Of 20.
    if "evaluation" in tables:
        assert wait_for(lambda: site.round(30).get("evaluation"))["clients"] == 3
    for end in ends:
        end.result(timeout=60)  # Each hears of the finish.


@pytest.mark.fleet
@both_doors
def test_a_root_and_its_relay_pace_one_fleet_together(site, crowd):
    job = "rounds = 70\nclients_per_round = 4\n[selection]\nmax_waiting = 0"
    root = site.serve_plainly(MODEL, job + RELAYS)
    relay = with_relay(site)
    for number in range(60):
        server, place = (root, "root") if number < 15 else (relay, "relay")
        crowd.start(lambda client: work(client, 0.2), join(server, f"{place}-{number}"))
    taken = turns(site, range(21, 71))
    assert taken.total() == 200
    assert 30 <= sum(count for name, count in taken.items() if name.startswith("root")) <= 75
    assert "the fleet is larger" in relay.log()


def uniform(key, text):
    return int.from_bytes(hmac.digest(key, text.encode(), hashlib.sha256)[:8], "little") / 2**64


def draws_ahead(token_key, rate, name, rounds):
    """Blocks of 1 / rate rounds, each walked in geometric gaps."""
    key, block = hmac.digest(token_key, b"draws ahead", hashlib.sha256), math.ceil(1 / rate)
    for begin in range(0, rounds + 1, block):
        at = begin
        while (
            at := at + int(math.log(1 - uniform(key, f"{at} {name}"), 1 - rate))
        ) < begin + block:
            yield at
            at += 1


@pytest.mark.fleet
@both_doors
def test_a_paced_sample_is_the_secret_draw_also_after_a_restart(site, crowd):
    job = "rounds = 14\nclients_per_round = 4\nround_timeout = '1s'\ntask_lease = '1m'\n"
    job += "[selection]\nmax_waiting = 0\n"
    job += "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\nsampling_rate = 0.1"
    server = site.serve_plainly(MODEL, job)
    names = [str(number) for number in range(40)]
    for name in names:
        crowd.start(lambda client: work(client, 0), join(server, name))
    site.round(6)
    restart(site, server)
    site.round(14)

    key = next(site.folder.glob("state/*/token.key")).read_bytes()
    drawn = {(n, name) for name in names for n in draws_ahead(key, 0.1, name, 14) if 2 <= n <= 14}
    taken = {(number, name) for number in range(2, 15) for name in names_in(site.round(number))}
    assert taken <= drawn
    assert len(taken) >= 0.7 * len(drawn)


def test_a_sampled_round_that_a_release_may_have_begun_keeps_its_draw(site):
    job = "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\nsampling_rate = 0.5"
    server = restart(site, site.serve_plainly(MODEL, job))
    key = next(site.folder.glob("state/*/token.key")).read_bytes()
    version = next(site.folder.glob("state/*/round-000000-*.json")).stem.split("-")[-1]
    key = hmac.digest(key, f"draw {version}".encode(), hashlib.sha256)
    wait_for(lambda: "round_timeout" in site.waiting_for())
    for name in map(str, range(20)):
        with join(server, name) as client:
            assert (client.check_in().task is not None) == (uniform(key, name) < 0.5)
