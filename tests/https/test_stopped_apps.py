"""What an app that the system may stop at any moment can ask of its client."""

import re
from pathlib import Path

import pytest
from door import MB, double, noise, same

import fedpress


@pytest.fixture
def start_app(site, transport):
    def start(door, **options):
        if not (site.folder / "a.toml").exists():
            door.enroll("a", via=door.grpc if transport == "grpc" else door.url)
        return door.client_of(site.folder / "a.toml", state_dir=site.folder / "app", **options)

    return start


def leave_an_update(door, start_app):
    """The server is gone when it is submitted, and stays so."""
    with start_app(door) as client:
        task = client.next_task(timeout=60)
        trained = {"w": task.weights["w"] * 5}
        assert client.pending is None
        door.kill()
        with pytest.raises(fedpress.Error):
            task.submit(trained, examples=1, timeout=0.3)
        return client.pending


def test_a_pending_update_is_known_offline_and_delivered_first(site, open_door, start_app):
    door = open_door({"w": noise(MB)})
    pending = leave_an_update(door, start_app)
    assert (pending.round, pending.bytes) == (1, pytest.approx(MB, rel=0.01))
    client = start_app(door)
    assert client.pending == pending
    door.serve()
    assert client.next_task(timeout=60).round == 2
    assert client.pending is None
    assert same(site.model_after(1)["w"], door.model["w"] * 5)


@pytest.mark.parametrize("online", [True, False], ids=["online", "offline"])
def test_a_discarded_update_stays_gone_and_never_counts(site, open_door, start_app, online):
    door = open_door()
    leave_an_update(door, start_app)
    if online:
        door.serve()
    with start_app(door) as client:
        client.discard_pending()
        assert client.pending is None
        client.discard_pending()
    if not online:
        door.serve()
    client = start_app(door)
    assert client.pending is None
    assert double(client).accepted
    assert same(site.model_after(1)["w"], door.model["w"] * 2)


def test_discarding_an_update_frees_its_place(open_door, transport):
    door = open_door({"w": noise(8 * MB)}, job={"task_lease": "5m", "round_timeout": "1h"})

    def stop_uploading(progress):
        if progress.direction == "upload":
            raise InterruptedError

    client = door.client(via=door.meter(transport).server, progress=stop_uploading)
    with pytest.raises(InterruptedError):
        double(client)
    client.discard_pending()
    assert door.client("b").next_task(timeout=60).round == 1


def test_a_task_says_whether_it_was_resumed_and_names_its_model(open_door, start_app):
    door = open_door()
    with start_app(door) as client:
        task = client.next_task(timeout=60)
        assert (task.resumed, client.held_version) == (False, None)
        trained, first = {"w": task.weights["w"] * 2}, task.version
        assert client.held_version == first
    with start_app(door) as client:
        assert client.held_version == first
        task = client.next_task(timeout=60)
        assert (task.resumed, task.version) == (True, first)
        assert task.submit(trained, examples=1).accepted
        task = client.next_task(timeout=60)
        assert not task.resumed
        assert client.held_version == first != task.version
        task.fetch()
        assert client.held_version == task.version


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_a_check_in_with_nothing_to_do_reads_no_model_state(site, open_door, start_app):
    door = open_door(
        {"w": noise(8 * MB)}, job={"clients_per_round": 2}, compression={"upload": ["topk"]}
    )
    with start_app(door) as client:
        assert double(client).accepted
    stored = {path.name: path.stat().st_size for path in site.folder.glob("app/job-*/*")}
    assert min(stored["model"], stored["residual"]) > 7 * MB

    before = bytes_read()
    client = start_app(door)
    assert client.check_in(timeout=60).task is None
    assert client.held_version is not None
    assert bytes_read() - before < MB

    # The same measure does see the state being read, once there is a task.
    assert double(door.client("b")).accepted
    before = bytes_read()
    assert double(client).accepted
    assert bytes_read() - before > 7 * MB


def test_a_task_names_the_model_that_it_has_fetched_even_if_that_is_newer(open_door, start_app):
    door = open_door(selection={"extra_clients": 1})
    client = start_app(door)
    task = client.next_task(timeout=60)
    offered = task.version
    other = door.client("b")
    assert double(other).accepted
    newer = other.next_task(timeout=60).version
    task.fetch(timeout=60)
    assert offered != newer == task.version == client.held_version
