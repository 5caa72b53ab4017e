"""Stored files that go bad, and what can still be had from the others."""

import contextlib
import csv
import os
import resource
import signal
import stat

import numpy as np
import pytest
from clients import deliver, join
from faulty_disk import FaultyDisk
from harness import wait_for
from safetensors import safe_open
from safetensors.numpy import load_file

import fedpress

MODEL = {"w": np.zeros(20_000, np.float32)}
LOSSLESS = "\n[compression]\ndownload = 'none'\nupload = 'none'\n"
PRIVATE = "\n[privacy]\nclip_norm = 1\nnoise_multiplier = 1\n"


def overwrite(path, offset=-400):
    with path.open("r+b") as file:
        file.seek(offset, os.SEEK_END)
        file.write(b"\x3f" * 4)


SPOILS = {
    "changed": lambda path: path.write_text(path.read_text().replace(":", ": ", 1)),
    "emptied": lambda path: path.write_text(""),
    "deleted": lambda path: path.unlink(),
}


def kill(server):
    server.kill()
    server.wait()


def train(site, steps, job=LOSSLESS, **options):
    """Returns the server, once it has a round for each step."""
    server = site.serve_plainly(MODEL, job, **options)
    with join(server) as client:
        for step in steps:
            deliver(client, step)
    site.round(len(steps))
    return server


def file_of(site, number, extension):
    """The newest of that round."""
    return max(
        site.folder.glob(f"state/epoch-*/round-{number:06}-*.{extension}"), key=os.path.getmtime
    )


def exported(site, *flags):
    site.run("export", "job.toml", *flags, "-o", "out")
    return load_file(site.folder / "out")["w"][0]


@pytest.mark.parametrize("spoil", [overwrite, lambda path: os.truncate(path, 100)])
@pytest.mark.parametrize("extension", ["safetensors", "strategy"])
def test_a_checkpoint_that_goes_bad_under_the_server_stops_it(site, extension, spoil):
    server = train(site, [1], "[aggregation]\nstrategy = 'fedavgm'" + LOSSLESS)
    task = join(server, give_up_after=1).next_task()
    trained = {"w": task.weights["w"] + 1}
    checkpoint = file_of(site, 1, extension)
    backup = checkpoint.read_bytes()
    spoil(checkpoint)
    with contextlib.suppress(fedpress.Error):  # The server may stop before its receipt is out.
        task.submit(trained, examples=1)
    assert server.wait(60) == 1
    assert f"{checkpoint.name} was damaged" in server.log()
    assert site.status()["round"] == 1
    assert "rollback --round 0" in site.run("serve", "job.toml", code=1)

    checkpoint.write_bytes(backup)
    site.serve()
    assert site.model_after(2)["w"] == pytest.approx(np.full(20_000, 2.9))


def test_a_damaged_checkpoint_is_blamed_and_not_the_rule_that_fails_on_it(site):
    copy = 'cp "$0/model.safetensors" "$0/next.safetensors"'
    rule = f"[aggregation]\nstrategy = 'external'\ncommand = ['sh', '-c', '{copy}']"
    server = train(site, [1], rule + LOSSLESS)
    task = join(server, give_up_after=1).next_task()
    trained = {"w": task.weights["w"] + 1}
    checkpoint = file_of(site, 1, "safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-4] + np.float32("nan").tobytes())
    with contextlib.suppress(fedpress.Error):
        task.submit(trained, examples=1)
    assert server.wait(60) == 1
    assert f"{checkpoint.name} was damaged" in server.log()


def test_no_client_is_sent_a_damaged_checkpoint(site):
    server = train(site, [1])
    overwrite(file_of(site, 1, "safetensors"))
    with pytest.raises(fedpress.Error):
        join(server, give_up_after=1).next_task().fetch()
    assert server.wait(60) == 1


@pytest.mark.parametrize("extension", ["patch", "reference"])
def test_patch_files_that_go_bad_under_the_server_reach_no_client(site, extension):
    server = site.serve_plainly(MODEL, LOSSLESS + "patch = 'fp16'")
    sleeper = join(server, "b")
    deliver(sleeper, 1)
    task = join(server).next_task()
    trained = {"w": task.weights["w"] + 1}
    path = file_of(site, 1, extension)
    with path.open("r+b") as file:
        file.write(b"\x3f" * path.stat().st_size)
    task.submit(trained, examples=1)
    assert set(sleeper.next_task().weights["w"]) == {2}


@pytest.mark.parametrize("spoil", SPOILS.values(), ids=SPOILS)
@pytest.mark.parametrize("lost", [0, 2])
def test_the_job_goes_on_past_an_earlier_record_that_is_lost(site, lost, spoil):
    kill(train(site, [1, 2, 4]))
    record = file_of(site, lost, "json")
    spoil(record)
    assert record.name in site.run("export", "job.toml", "--round", lost, "-o", "out", code=1)
    assert (exported(site), exported(site, "--round", 1)) == (7, 1)

    server = site.serve()
    assert record.name in server.log()
    deliver(join(server), 8)
    assert site.model_after(4)["w"][0] == 15
    history = site.status()["history"]
    assert [(entry["round"], "record_lost" in entry) for entry in history] == [
        (number, number == lost) for number in (1, 2, 3, 4)
    ]
    assert file_of(site, lost, "safetensors").exists()
    site.run("rollback", "job.toml", "--round", 1)
    deliver(join(server), 16)
    assert site.model_after(2)["w"][0] == 17


def test_a_gap_never_leads_into_rounds_that_a_rollback_replaced(site):
    server = train(site, [1, 100, 100])
    site.run("rollback", "job.toml", "--round", 1)
    with join(server) as client:
        for step in [2, 4, 8]:
            deliver(client, step)
    site.round(4)
    kill(server)
    file_of(site, 3, "json").write_text("")
    assert exported(site, "--round", 2) == 3
    file_of(site, 2, "json").write_text("")
    assert "is lost" in site.run("export", "job.toml", "--round", 2, "-o", "out", code=1)
    assert exported(site, "--round", 1) == 1
    assert exported(site, "--before-rollback", 1, "--round", 2) == 101


@pytest.mark.parametrize("spoil", SPOILS.values(), ids=SPOILS)
def test_rounds_before_a_lost_newest_record_can_be_exported_and_returned_to(site, spoil):
    kill(train(site, [1, 2, 4]))
    record = file_of(site, 3, "json")
    spoil(record)
    for command in (["serve"], ["serve", "--check"], ["status"]):
        message = site.run(*command, "job.toml", code=1)
        assert record.name in message
        assert "rollback --round 2" in message
    assert "--round 2" in site.run("export", "job.toml", "-o", "out", code=1)
    assert (exported(site, "--round", 1), exported(site, "--round", 2)) == (1, 3)

    assert "from round 3 to round 2" in site.run("rollback", "job.toml", "--round", 2)
    deliver(join(site.serve()), 8)
    assert site.model_after(3)["w"][0] == 11


def test_a_running_server_rolls_back_past_its_damaged_newest_record(site):
    server = train(site, [1, 2, 4])
    file_of(site, 3, "json").write_text("")
    site.run("rollback", "job.toml", "--round", 2)
    deliver(join(server), 8)
    assert site.model_after(3)["w"][0] == 11
    assert exported(site, "--before-rollback", 1, "--round", 2) == 3


def test_the_csv_keeps_its_columns_in_a_round_whose_record_is_lost(site):
    job = f"{PRIVATE}release_metrics = true\n[evaluation]\nclients = 1\nevery = 3"
    server = train(site, [0, 0, 0], job)
    task = join(server, kinds=["evaluate"]).next_task(timeout=60)
    task.fetch()
    task.submit(examples=1, metrics={"loss": 1})
    wait_for(lambda: site.round(3).get("evaluation"))
    kill(server)
    file_of(site, 2, "json").write_text("")
    lines = [line for line in site.run("status", "job.toml", "--csv").splitlines() if "," in line]
    first, lost, _ = csv.DictReader(lines[:4])
    assert float(first["epsilon"]) > 0
    assert first["evaluation_bytes_down"] == "0"
    stated = {"round": "2", "failure": "its record is damaged or missing"}
    assert lost == dict.fromkeys(first, "") | stated


@pytest.mark.parametrize("lost", [2, 3])
def test_a_round_whose_record_is_lost_stays_in_the_privacy_account(site, lost):
    kill(train(site, [0, 0, 0], PRIVATE))
    file_of(site, lost, "json").write_text("")
    site.run("rollback", "job.toml", "--round", 1)
    assert site.status()["privacy"]["rounds_charged"] == 3
    deliver(join(site.serve()))
    site.round(2)
    assert site.status()["privacy"]["rounds_charged"] == 4


@pytest.mark.parametrize("spoil", ["emptied", "deleted"])
def test_a_lost_pointer_is_reported_and_restored_with_the_open_rounds_updates(site, spoil):
    server = site.serve_plainly(MODEL, "clients_per_round = 2" + LOSSLESS)
    for name, step in [("a", 1), ("b", 1), ("a", 2)]:
        deliver(join(server, name), step)
    kill(server)
    SPOILS[spoil](site.folder / "state/CURRENT")
    for command in (["serve"], ["serve", "--check"], ["status"]):
        message = site.run(*command, "job.toml", code=1)
        assert "CURRENT" in message
        assert "damaged" in message
        assert "rollback --round 1" in message

    assert "points to round 1 again" in site.run("rollback", "job.toml", "--round", 1)
    deliver(join(site.serve(), "b"), 4)
    assert site.model_after(2)["w"][0] == 4
    assert "rollbacks" not in site.status()


@pytest.mark.parametrize("rounds_behind", [1, 3])
def test_an_older_pointer_does_not_take_the_job_back(site, rounds_behind):
    server = train(site, [0], PRIVATE)
    older = (site.folder / "state/CURRENT").read_bytes()
    with join(server) as client:
        for _ in range(rounds_behind):
            deliver(client)
        client.next_task()
    kill(server)
    (site.folder / "state/CURRENT").write_bytes(older)
    newest = 1 + rounds_behind
    for command in (["serve"], ["serve", "--check"], ["status"]):
        assert f"rollback --round {newest}" in site.run(*command, "job.toml", code=1)
    site.run("rollback", "job.toml", "--round", newest)
    assert site.status()["privacy"]["rounds_charged"] == newest


def test_a_round_is_charged_and_kept_without_its_record_and_the_pointer(site):
    kill(train(site, [0, 0, 0], "rounds = 3" + PRIVATE))
    spent = site.status()["epsilon"]
    file_of(site, 3, "json").unlink()
    (site.folder / "state/CURRENT").unlink()

    def exported_epsilon(*flags):
        exported(site, *flags)
        with safe_open(site.folder / "out", "np") as model:
            return float(model.metadata()["fedpress.privacy:epsilon"])

    assert exported_epsilon("--round", 2) == spent
    assert "from round 3 to round 2" in site.run("rollback", "job.toml", "--round", 2)
    assert site.status()["epsilon"] == spent
    deliver(join(site.serve()))
    assert site.round(3)["epsilon"] > spent
    assert exported_epsilon("--before-rollback", 1) == site.status()["epsilon"]
    assert len(list(site.folder.rglob("round-000003-*.safetensors"))) == 2


def test_the_advice_for_a_rollbacks_lost_record_is_to_repeat_it(site):
    kill(train(site, [1, 100, 100]))
    site.run("rollback", "job.toml", "--round", 1)
    file_of(site, 1, "json").write_text("")
    assert "rollback --round 1" in site.run("serve", "job.toml", code=1)


def test_a_late_update_to_a_round_whose_record_is_lost_is_only_too_late(site):
    server = site.serve_plainly(MODEL, "[selection]\nextra_clients = 1" + LOSSLESS)
    with join(server, "late", state_dir=site.folder / "late") as client:
        task = client.next_task()
        weights = task.weights
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(fedpress.Error):
            task.submit(weights, examples=1, timeout=0.3)
    kill(server)
    server = site.serve()
    for step in (1, 2):
        deliver(join(server), step)
    site.round(2)
    file_of(site, 1, "json").write_text("")
    assert join(server, "late", state_dir=site.folder / "late").next_task().round == 3


def test_a_client_keeps_its_state_if_a_file_cannot_be_read_for_the_moment(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2")
    state = site.folder / "a"
    with join(server, state_dir=state) as client:
        weights = client.next_task().weights
    [manifest] = state.rglob("manifest")
    files = sorted(state.rglob("*"))
    manifest.rename(site.folder / "aside")
    manifest.mkdir()  # Even root cannot read a folder.
    with pytest.raises(fedpress.Error, match="manifest"):
        join(server, state_dir=state)
    assert sorted(state.rglob("*")) == files
    manifest.rmdir()
    (site.folder / "aside").rename(manifest)
    assert join(server, state_dir=state).next_task().submit(weights, examples=1).accepted


def test_a_file_that_cannot_be_examined_is_not_taken_for_gone(site):
    disk = FaultyDisk(site)
    kill(train(site, [1, 2]))
    with disk.failing("stat-of", ".json"):
        kill(site.serve(env=disk.environment()))
    assert (exported(site, "--round", 1), exported(site)) == (1, 3)

    (site.folder / "state/PAUSED").touch()
    with disk.failing("stat-of", "PAUSED"):
        assert "PAUSED" in site.run("serve", "job.toml", code=1, env=disk.environment())


def test_nothing_is_acknowledged_while_a_failed_rollback_has_left_the_pointer_in_doubt(site):
    disk = FaultyDisk(site)
    server = site.serve_plainly(MODEL, "clients_per_round = 2" + LOSSLESS, env=disk.environment())
    client = join(server)
    deliver(client, 1)
    deliver(join(server, "b"), 1)
    site.round(1)
    with disk.failing("sync-of", "/state"):
        assert "rollback has failed" in site.run("rollback", "job.toml", "--round", 0, code=1)
        with pytest.raises(fedpress.Error, match="time"):
            client.next_task(timeout=1.5)
    assert deliver(client, 2).accepted

    kill(server)
    deliver(join(site.serve(), "b"), 4)
    assert site.model_after(2)["w"][0] == 4


def test_an_update_that_has_gone_from_the_spool_is_named(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2" + LOSSLESS)
    deliver(join(server), 100)
    next(site.folder.rglob("*.update")).unlink()
    deliver(join(server, "b"), 2)
    deliver(join(server, "c"), 4)
    assert site.model_after(1)["w"][0] == 3
    assert "the accepted update from a has gone" in server.log()
    outcomes = {entry["name"]: entry["outcome"] for entry in site.round(1)["participants"]}
    assert outcomes == {"a": "damaged", "b": "accepted", "c": "accepted"}


def test_a_round_may_have_more_updates_than_the_server_can_have_open(site):
    server = site.serve_plainly({"w": np.zeros(4)}, "clients_per_round = 150")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (100, 100))
    for number in range(150):
        with join(server, str(number)) as client:
            deliver(client, number)
    assert site.model_after(1)["w"][0] == 74.5


def test_start_up_makes_the_token_key_private_again(site):
    kill(site.serve_plainly(MODEL))
    [key] = site.folder.rglob("token.key")
    key.chmod(0o660)
    site.serve()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
