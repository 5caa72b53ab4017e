import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join
from faulty_disk import FaultyDisk
from harness import both_doors, wait_for

MODEL = {"w": np.zeros(100_000, np.float32)}
TWO = "clients_per_round = 2\n"
CAUSES = {"full": "No space left on device", "sync-fails": "Input/output error"}


def stop(server):
    server.terminate()
    assert server.wait(10) == 0


def damage(path, offset=-100):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_start_up_states_the_disk_that_the_job_needs(site):
    log = site.serve_plainly(MODEL, "rounds = 5\nclients_per_round = 10").log()
    assert "info the job needs up to 11 MB of disk" in log
    assert "MB for one round's updates" in log


def test_a_job_that_cannot_fit_is_warned_of(site):
    assert (
        "warning the job needs"
        in site.serve_plainly(MODEL, "rounds = 1e9", "keep_checkpoints = 0").log()
    )


@pytest.mark.parametrize("how", CAUSES)
@both_doors
def test_a_failing_disk_refuses_uploads_holds_tasks_back_and_heals(site, how, caplog):
    disk = FaultyDisk(site)
    server = site.serve_plainly(MODEL, TWO, env=disk.environment())
    with ThreadPoolExecutor() as pool, join(server) as first, join(server, "b") as second:
        task = first.next_task()
        trained = {"w": task.weights["w"] + 2}
        with disk.failing(how):
            receipt = pool.submit(task.submit, trained, examples=1)
            wait_for(lambda: CAUSES[how] in caplog.text)
            wait_for(lambda: CAUSES[how] in site.waiting_for())
            assert second.check_in().task is None
            assert not receipt.done()
        assert receipt.result().accepted
        deliver(second, 4)
    assert set(site.model_after(1)["w"]) == {3}


@pytest.mark.parametrize("how", CAUSES)
def test_a_commit_waits_for_the_disk_and_leaves_no_litter(site, how):
    disk = FaultyDisk(site)
    job = TWO + "min_clients = 1\ngrace = '1s'"
    server = site.serve_plainly(MODEL, job, env=disk.environment())
    with join(server) as client:
        deliver(client, 2)
        with disk.failing(how):
            wait_for(lambda: CAUSES[how] in site.waiting_for())
            assert site.status()["round"] == 0
        assert set(site.model_after(1)["w"]) == {2}
    assert len(list(disk.state.rglob("round-000001*"))) == 2


@pytest.mark.parametrize("restart", [False, True])
@both_doors
def test_a_damaged_update_is_named_and_its_place_goes_out_again(site, restart):
    server = site.serve_plainly(MODEL, TWO)
    deliver(join(server), 100)
    [spooled] = site.folder.rglob("*.update")
    damage(spooled, 500)
    if restart:
        stop(server)
        server = site.serve()
    deliver(join(server, "b"), 2)
    deliver(join(server, "c"), 4)
    assert set(site.model_after(1)["w"]) == {3}
    assert spooled.name in server.log()
    outcomes = {entry["name"]: entry["outcome"] for entry in site.round(1)["participants"]}
    assert outcomes == {"a": "damaged", "b": "accepted", "c": "accepted"}


def test_any_damaged_or_missing_file_is_named_and_the_job_never_starts_over(site):
    server = site.serve_plainly(MODEL, "rounds = 2", "keep_checkpoints = 1")
    for _ in range(2):
        deliver(join(server), 1)
    site.round(2)
    stop(server)
    state = site.folder / "state"
    shutil.copytree(state, site.folder / "whole")
    needed = [state / "CURRENT", *state.glob("epoch-*/*.*")]
    needed.remove(next(state.rglob("round-000000*.safetensors")))  # Only `export` reads it.
    for record in state.rglob("round-00000[01]*.json"):  # See test_damage.py.
        needed.remove(record)
    assert len(needed) == 6
    for path in needed:
        for spoil in (
            lambda path: damage(path, 0),
            lambda path: path.write_text(""),
            type(path).unlink,
        ):
            spoil(path)
            assert path.name in site.run("serve", "job.toml", code=1)
            shutil.copy(site.folder / "whole" / path.relative_to(state), path)
    site.serve()
    assert set(site.model_after(2)["w"]) == {2}


def test_a_lost_pointer_does_not_discard_the_first_rounds_updates(site):
    server = site.serve_plainly(MODEL, TWO)
    deliver(join(server))
    stop(server)
    (site.folder / "state/CURRENT").unlink()
    assert "CURRENT is missing" in site.run("serve", "job.toml", code=1)


def test_old_checkpoints_are_pruned_and_the_history_stays(site):
    server = site.serve_plainly(MODEL, "rounds = 6", "keep_checkpoints = 3")
    with join(server) as client:
        for examples in (1, 1, 1, 0, 0, 1):  # A failed round has the model of the one before.
            deliver(client, 1, examples=examples)
    assert [site.model_after(number)["w"][0] for number in (6, 5, 4, 0)] == [4, 3, 3, 0]
    assert "no longer kept" in site.run("export", "job.toml", "--round", 2, "-o", "out", code=1)
    stop(server)
    site.edit_job("keep_checkpoints = 3", "keep_checkpoints = 1")
    site.edit_job("rounds = 6", "rounds = 7")
    deliver(join(site.serve()), 1)
    assert site.model_after(7)["w"][0] == 5
    wait_for(lambda: len(list(site.folder.rglob("round-*.safetensors"))) == 2)
    assert len(site.status()["history"]) == 7


def test_a_second_server_and_another_job_are_refused(site):
    server = site.serve_plainly(MODEL | {"v": np.ones(2)})
    site.edit_job(server.address, "127.0.0.1:0")
    assert "another server is using" in site.run("serve", "job.toml", code=1)
    stop(server)
    site.edit_job("[job]", "[[layer]]\nmatch = 'v'\nrole = 'frozen'\n[job]")
    assert '"v" was trainable F64[2] and is now frozen' in site.run("serve", "job.toml", code=1)


@both_doors
def test_a_full_disk_holds_tasks_back_when_a_download_cannot_be_made(site):
    disk = FaultyDisk(site)
    server = site.serve_plainly(MODEL, env=disk.environment())
    wait_for(lambda: list(disk.state.rglob("spool-*")))
    with ThreadPoolExecutor() as pool, join(server, codecs=[]) as client:
        with disk.failing("full"):
            receipt = pool.submit(deliver, client)
            wait_for(lambda: CAUSES["full"] in site.waiting_for())
        next(disk.state.rglob("spool-*")).rmdir()
        assert receipt.result().accepted
