"""The pieces of a download: as HTTP resources, and behind nginx's cache."""

import hashlib
import time

import pytest
from clients import Crowd
from door import MB, check_in, double, noise, same
from harness import wait_for
from proxy import DOWN


def list_pieces(http):
    token = check_in(http, waitMs=30_000).json()["task"]["token"]
    return http.post("/fedpress.v1.Https/ListPieces", json={"token": token}).json()["pieces"]


def test_fifty_clients_cost_the_origin_under_two_copies_of_the_model(site, open_door, nginx):
    size = 2 * MB
    # Sparse uploads keep the test short, and are of no concern to a cache.
    door = open_door(
        {"w": noise(size)},
        job={"rounds": 2, "clients_per_round": 50},
        https={"tls": False},
        compression={"upload": ["topk"]},
    )
    origin = door.meter()
    nginx.forward(origin.server, cache=True)
    names = [f"c{i}" for i in range(50)]
    site.run(
        "enroll", "job.toml", *names, "-o", "all", "--server", nginx.url, "--server-ca", nginx.ca
    )
    clients = [door.client_of(site.folder / f"all/{name}.toml") for name in names]
    with Crowd() as crowd:
        for number in (1, 2):
            before = origin.moved[DOWN]
            for receipt in [crowd.start(double, client) for client in clients]:
                assert receipt.result().accepted
            copies = (origin.moved[DOWN] - before) / size
            print(f"round {number}: the origin sent {copies:.3f} copies of the model")
            assert 1 <= copies < 2


def test_a_frozen_tensor_leaves_the_origin_once_for_newcomers_of_all_rounds(open_door, nginx):
    model = {"a": noise(MB // 10, 1), "base": noise(6 * MB, 2), "w": noise(MB // 10, 3)}
    door = open_door(model, layer=[{"match": "base", "role": "frozen"}])
    origin = door.meter()
    nginx.forward(origin.server, cache=True)
    sent = []
    for name in ("first", "second", "third"):
        before = origin.moved[DOWN]
        task = door.client(name, nginx).next_task(timeout=60)
        assert same(task.weights["base"], model["base"])
        assert task.submit({k: task.weights[k] * 2 for k in ("a", "w")}, examples=1).accepted
        sent.append(origin.moved[DOWN] - before)
    assert sent[0] > 6 * MB
    assert max(sent[1:]) < MB / 2


@pytest.mark.parametrize("excess", [b"", b"more than the headers say"], ids=["same size", "longer"])
def test_a_poisoned_cache_cannot_poison_a_model(open_door, nginx, excess):
    door = open_door({"w": noise(3 * MB)}, job={"clients_per_round": 2})
    nginx.forward(door.url, cache=True)
    door.client("a", nginx).next_task(timeout=60).fetch()
    stored = list((nginx.folder / "cache").iterdir())
    assert len(stored) >= 3
    for path in stored:
        entry = path.read_bytes()
        path.write_bytes(entry[:-1000] + bytes(1000) + excess)
    weights = door.client("b", nginx).next_task(timeout=60).fetch(timeout=30)
    assert same(weights["w"], door.model["w"])
    wait_for(lambda: nginx.statuses("?").count(200) >= len(stored))


def test_a_piece_is_an_immutable_resource_that_needs_no_identity(open_door):
    door = open_door({"w": noise(2 * MB)})
    piece = list_pieces(door.signed_in())[0]
    anyone, path, size = door.http(), piece["path"], piece["bytes"]
    whole = anyone.get(path)
    assert hashlib.sha256(whole.content).hexdigest() == piece["sha256"]
    assert len(whole.content) == size
    assert {"public", "immutable"} <= set(whole.headers["Cache-Control"].split(", "))
    assert anyone.get(f"{path}?anything").content == whole.content
    tag = whole.headers["ETag"]

    head = anyone.head(path)
    assert (head.headers["Content-Length"], head.headers["ETag"]) == (str(size), tag)
    for asked, begin, end in [
        ("0-0", 0, 1),
        ("100-", 100, size),
        ("262000-530000", 262000, 530001),
        ("-10", size - 10, size),
        (f"-{size + 1}", 0, size),
        (f"5-{size * 2}", 5, size),
    ]:
        part = anyone.get(path, headers={"Range": f"bytes={asked}", "If-Range": tag})
        assert part.status_code == 206
        assert part.headers["Content-Range"] == f"bytes {begin}-{end - 1}/{size}"
        assert part.content == whole.content[begin:end]
    for asked in (f"{size}-", "-0"):
        beyond = anyone.get(path, headers={"Range": f"bytes={asked}"})
        assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
    for ignored in [
        {"Range": "bytes=5-", "If-Range": '"another"'},
        {"Range": "bytes=5-", "If-Range": f"W/{tag}"},
        {"Range": "bytes=9-5"},
        {"Range": "lines=1-2"},
        {"If-None-Match": '"another"'},
    ]:
        answer = anyone.get(path, headers=ignored)
        assert (answer.status_code, answer.content) == (200, whole.content), ignored
    for known in (tag, f'"another", W/{tag}'):
        assert anyone.get(path, headers={"If-None-Match": known}).status_code == 304
    assert anyone.post(path).status_code == 405


def test_no_letter_of_a_pieces_path_can_be_altered(open_door):
    door = open_door()
    path, anyone = list_pieces(door.signed_in())[0]["path"], door.http()
    for at in range(path.rindex("/") + 1, len(path)):
        altered = path[:at] + ("8" if path[at] == "9" else "9") + path[at + 1 :]
        assert anyone.get(altered).status_code == 404, altered
    assert anyone.get(path[:-1]).status_code == 404
    assert anyone.get(path).status_code == 200


@pytest.mark.parametrize("end", ["lifetime", "revocation"])
def test_a_pieces_path_ends_and_a_new_list_has_another(site, open_door, end):
    door = open_door(https={"piece_lifetime": "2s" if end == "lifetime" else "1h"})
    http, anyone = door.signed_in(), door.http()
    path = list_pieces(http)[0]["path"]
    content = anyone.get(path).raise_for_status().content
    if end == "revocation":
        site.run("revoke", "job.toml", "someone else")
    wait_for(lambda: anyone.get(path).status_code == 404)
    assert anyone.get(list_pieces(http)[0]["path"]).content == content


def test_a_download_goes_on_when_its_paths_end_halfway(open_door):
    door = open_door({"w": noise(8 * MB)}, https={"piece_lifetime": "1s"})
    link = door.meter()
    pauses = [2.1]

    def pause_once(progress):
        if progress.bytes_done > 4 * MB and pauses:
            time.sleep(pauses.pop())

    task = door.client(via=link.server, progress=pause_once).next_task(timeout=60)
    assert same(task.fetch(timeout=60)["w"], door.model["w"])
    assert link.moved[DOWN] < 9 * MB


def test_a_piece_that_is_cut_resumes_by_range(open_door, nginx):
    door = open_door({"w": noise(700_000)}, server={"insecure": True})
    nginx.forward(door.url, tls=False)
    link = door.meter()
    link.lead_to(nginx.address)
    task = door.client(via=link.server).next_task(timeout=60)
    link.cut_at[DOWN] = 400_000
    assert same(task.fetch(timeout=60)["w"], door.model["w"])
    wait_for(lambda: 206 in nginx.statuses("/pieces/"))
    assert link.moved[DOWN] < 750_000


def test_a_slow_download_in_an_asynchronous_job_stays_on_its_version(site, open_door):
    door = open_door({"w": noise(5 * MB)}, aggregation={"strategy": "fedbuff"})
    link, quick = door.meter(), door.client("quick")
    rounds = [1, 2, 3]

    def let_a_round_pass(progress):
        if progress.direction == "download" and rounds:
            assert double(quick).accepted
            site.round(rounds.pop(0))

    slow = door.client("slow", link.server, progress=let_a_round_pass)
    task = slow.next_task(timeout=60)
    assert same(task.fetch(timeout=60)["w"], door.model["w"])
    assert not rounds
    assert slow.held_version == task.version
    assert link.moved[DOWN] < 5.5 * MB
    assert task.submit(task.weights, examples=1).accepted
