import itertools
import json
import shutil
import threading

import numpy as np
import pytest
from clients import deliver, join
from harness import BUILD, Site, call, free_port, wait_for
from safetensors.numpy import save_file
from submitting import audit_log, folder_of, model_of, states, status_of, submit

import fedpress

MODEL = {"w": np.zeros(4)}


def restore(site, backup):
    """The backup as a site of its own, somewhere else."""
    restored = Site((site.folder / backup).rename(site.folder.parent / f"restored {backup}"))
    restored.processes = site.processes
    call("sha256sum", "--check", "--quiet", "SHA256SUMS", cwd=restored.folder)
    return restored


def test_a_backup_serves_the_same_jobs_to_the_same_devices_when_all_else_is_lost(site, tmp_path):
    site.run("init", ".", "--model", "model.safetensors")
    outside = tmp_path / "elsewhere"
    outside.mkdir()
    save_file({"w": np.zeros(4), "base": np.ones(2)}, outside / "first.safetensors")
    (site.folder / "tls/server.key").rename(outside / "key")
    job = "clients_per_round = 1\n[aggregation]\nstrategy = 'fedavgm'\nmomentum = 0.5\n"
    job += "[tls]\nkey = '../elsewhere/key'\nadmins = ['admin']\n"
    job += "[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    plugin = shutil.copy(next(BUILD.glob("**/libsign_codec.so")), outside)
    job += f"\n[[submissions.allow]]\nplugin = '{plugin}'"
    shutil.copy(site.folder / "tls/server.crt", site.folder / "tls/publisher.crt")
    shutil.copy(outside / "key", site.folder / "tls/publisher.key")
    site.write_job(str(outside / "first.safetensors"), job, listen=f"127.0.0.1:{free_port()}")
    server = site.serve("--set=job.rounds=9")
    site.run("enroll", "job.toml", "a", "b", "-o", tmp_path / "devices")
    site.run("revoke", "job.toml", "b")
    submit(site, "side", f"[compression]\nplugins = '{plugin}'")
    device = fedpress.Client(tmp_path / "devices/a.toml")
    for step in [1, 100]:
        assert deliver(device, step).accepted
    assert deliver(fedpress.Client(tmp_path / "devices/a.toml", job="side"), 7).accepted
    before = site.model_after(2)
    model_of(site, "side", 1)
    site.run("rollback", "job.toml", "--round=1")
    site.run("pause", "job.toml", "--job=side")

    said = site.run("backup", "job.toml", "-o", "copy", "--set=job.rounds=9")
    assert said.endswith("Büro 1 after round 1, side after round 1.\n")
    assert audit_log(site)[-1]["action"] == "backup"
    assert "new folder" in site.run("backup", "job.toml", "-o", "copy", code=1)
    assert (site.folder / "copy").stat().st_mode & 0o077 == 0
    server.kill()
    server.wait()
    restored = restore(site, "copy")
    shutil.rmtree(outside)
    for lost in ["state", "tls"]:
        shutil.rmtree(site.folder / lost)

    restored.serve()
    assert states(restored) == {"Büro 1": "running", "side": "paused"}
    assert restored.status()["rounds"] == 9
    assert (restored.folder / "tls/publisher.key").exists()
    assert deliver(device, 2).accepted
    assert list(restored.model_after(2)["w"]) == [1 + 0.5 * 1 + 2] * 4
    assert restored.export("--before-rollback=1")["w"][0] == before["w"][0]
    assert model_of(restored, "side", 1)["w"][0] == 7
    with pytest.raises(fedpress.Error, match="revoked"):
        fedpress.Client(tmp_path / "devices/b.toml").next_task(timeout=60)


def test_backups_of_a_job_that_commits_and_prunes_all_the_while_are_whole(site):
    job = "rounds = 1000000\n[compression]\nupload = 'none'\npatch = 'fp16'"
    model = {"w": np.zeros(200_000, np.float32)}
    server = site.serve_plainly(model, job, "keep_checkpoints = 1")
    client, done = join(server), threading.Event()

    def train():
        while not done.is_set():
            deliver(client, 1)

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        wait_for(lambda: site.status()["round"] > 1)
        for number in range(5):
            site.run("backup", "job.toml", "-o", number)
    finally:
        done.set()
        trainer.join()
    rounds = []
    for number in range(5):
        restored = restore(site, str(number))
        restored.run("serve", "job.toml", "--check")
        status = restored.status()
        rounds.append(status["round"])
        assert not any(entry.get("record_lost") for entry in status["history"])
        assert np.allclose(restored.export()["w"], rounds[-1], rtol=1e-3)
    assert any(earlier < later for earlier, later in itertools.pairwise(rounds))


def test_damage_is_never_copied_in_silence(site):
    server = site.serve_plainly(MODEL)
    submit(site, "side")
    client = join(server)
    for _ in range(2):
        assert deliver(client, 1).accepted
    site.round(2)
    server.kill()

    def damage(folder, number, mend=False):
        (master,) = folder.glob(f"state/epoch-*/round-00000{number}-*.safetensors")
        master.write_bytes(master.read_bytes()[:-1] + (b"\0" if mend else b"\1"))
        return master.name

    old = damage(site.folder, 1)
    partial = site.start("backup", "job.toml", "-o", "partial")
    assert partial.wait(60) == 0
    assert old in partial.log()
    side = damage(folder_of(site, "side"), 0)
    assert side in site.run("backup", "job.toml", "-o", "without", code=1)
    restored = restore(site, "without")
    assert json.loads(restored.run("status", "job.toml", "--json"))["round"] == 2
    damage(folder_of(site, "side"), 0, mend=True)
    (folder_of(site, "side") / "model.safetensors").write_text("junk")
    newest = damage(site.folder, 2)
    said = site.run("backup", "job.toml", "-o", "rest", code=1)
    assert newest in said
    assert "side needs its first model back" in said
    rest = restore(site, "rest")
    assert list(rest.export("--job=side")["w"]) == [0] * 3
    rest.serve()
    assert states(rest) == {"Büro 1": "stopped", "side": "failed"}

    shutil.rmtree(folder_of(site, "side"))
    assert newest in site.run("backup", "job.toml", "-o", "none", code=1)
    assert not (site.folder / "none").exists()
    assert not list(site.folder.glob(".*.draft"))


def test_a_restored_server_has_its_enrolled_devices_their_invitations_uses_and_the_picked_model(
    site,
):
    site.run("init", ".", "--model", "model.safetensors")
    job = "[tls]\nadmins = ['admin']"
    site.write_job(job=job, server="keep_checkpoints = 1", listen=f"127.0.0.1:{free_port()}")
    site.run("invite", "job.toml", "-o", "invite.toml", "--uses=1", "--job=side")
    server = site.serve()
    submit(site, "side", "[publish]\nmodel = 'picked'")
    device = fedpress.Client(site.folder / "invite.toml", state_dir=site.folder / "device")
    assert deliver(device, 1).accepted
    model_of(site, "side", 1)
    site.run("publish", "job.toml", "--job=side", "--round=1")
    for _ in range(2):
        assert deliver(device, 1).accepted
    model_of(site, "side", 3)
    site.run("backup", "job.toml", "-o", "copy")
    server.kill()
    server.wait()

    restored = restore(site, "copy")
    restored.serve()
    assert status_of(restored, "side")["published_round"] == 1
    assert list(device.fetch_model()["w"]) == [1] * 3
    with pytest.raises(fedpress.Error, match="invitation"):
        fedpress.Client(site.folder / "invite.toml", state_dir=site.folder / "other").fetch_model()
