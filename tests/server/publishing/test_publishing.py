"""What a job publishes, and how it travels. Every model is compared with `fedpress export`."""

import json
import shutil
import sys

import ml_dtypes
import numpy as np
import pytest
from clients import deliver, join
from etcd import Etcd
from harness import ROOT, WITH_MONITOR, both_doors, both_doors_slow, free_port, scrape, wait_for
from proxy import DOWN, Proxy
from published import Device, assert_same_bits, weights_like_a_network
from safetensors.numpy import save_file

import fedpress

SMALL = {"w": np.zeros(4)}
FROZEN = "\n[[layer]]\nmatch = 'base'\nrole = 'frozen'"
RELAYS = "\n[tls]\nrelays = ['r']\n[cluster]\nrelay_timeout = '3s'"


def large_model():
    return {"w": weights_like_a_network(300_000), "base": weights_like_a_network(200_000, 1)}


def small_step(seed):
    return weights_like_a_network(300_000, seed) / 1000


def train(site, server, *steps):
    with join(server) as client:
        for step in steps:
            number = site.status()["round"] + 1
            assert deliver(client, step).accepted
            site.round(number)


def restart(site, server, *flags):
    server.kill()
    server.wait()
    return site.serve(*flags)


@both_doors
def test_every_kind_of_tensor_comes_as_it_is_exported_also_after_the_finish(site):
    odd = np.array([0.0, -0.0, np.inf, np.nan, 1e-45], np.float32)
    model = {"w": weights_like_a_network(70_000), "tied": weights_like_a_network(70_000)}
    model |= {"half": np.array([1.5, -2], ml_dtypes.bfloat16), "count": np.array(7), "base": odd}
    model |= {"a": np.zeros(9), "b": np.zeros(9), "empty": np.zeros((0, 3)), "mine": np.ones(2)}
    rules = "\n[[layer]]\nmatch = 'tied'\nsame_as = 'w'\n[[layer]]\nmatch = 'mine'\nrole = 'local'"
    server = site.serve_plainly(model, "rounds = 2" + FROZEN + rules)
    device = Device(server)
    del model["mine"]
    assert_same_bits(device.fetch()[0], model)

    trainer = join(server)
    for task in trainer:
        weights = task.fetch(np.float32)
        changed = {"w": weights["w"] + 0.001, "half": weights["half"] + 0.013, "count": 9}
        task.submit(weights | changed | {"tied": changed["w"], "a": weights["a"] - 1}, examples=1)
    exported = site.export()
    del exported["mine"]
    assert_same_bits(trainer.fetch_model(), exported)
    assert_same_bits(device.fetch()[0], exported)
    assert device.client.find_model().round == 2


@both_doors
def test_a_later_run_gets_a_patch_and_then_nothing(site):
    server = site.serve_plainly(large_model(), FROZEN, "keep_checkpoints = 1")
    train(site, server, small_step(2))
    with Device(server, state_dir=site.folder / "device") as device:
        assert device.await_round(1)[1] > 1_600_000
    train(site, server, small_step(3), small_step(4))
    server = restart(site, server)
    with Proxy(server.address) as link, Device(link, state_dir=site.folder / "device") as device:
        weights, moved = device.fetch()
        assert_same_bits(weights, site.export())
        assert 0 < moved < 0.6 * weights["w"].nbytes
        before = link.moved[DOWN]
        assert_same_bits(device.fetch()[0], weights)
        assert link.moved[DOWN] - before < 1000
    held = sum(file.stat().st_size for file in site.folder.glob("device/published-*/*"))
    assert held < 2_010_000


@pytest.mark.fleet
def test_a_device_that_is_further_behind_than_the_job_keeps_gets_changed_tensors_whole(site):
    server = site.serve_plainly(large_model(), "[publish]\nkeep = 1" + FROZEN)
    train(site, server, small_step(2))
    device = Device(server)
    outdated = Device(server, "outdated").client.find_model()
    device.await_round(1)
    train(site, server, small_step(3))
    weights, moved = device.await_round(2)
    assert_same_bits(weights, site.export())
    assert 0.8 * weights["w"].nbytes < moved < weights["w"].nbytes
    assert len(list(site.folder.glob("state/published/*.safetensors"))) == 1
    assert_same_bits(outdated.fetch(), weights)
    assert outdated.round == 2


def test_what_the_device_has_already_is_not_downloaded(site):
    server = site.serve_plainly(large_model(), FROZEN)
    train(site, server, small_step(2))
    size = large_model()["w"].nbytes
    weights, moved = Device(server, first_model=site.folder / "model.safetensors").await_round(1)
    assert_same_bits(weights, site.export())
    assert moved < 0.6 * size

    trainer = Device(server, "trainer")
    trainer.client.next_task().fetch()
    weights, moved = trainer.fetch()
    assert_same_bits(weights, site.export())
    assert moved < size

    save_file({"w": small_step(5), "base": small_step(6)[:200_000]}, site.folder / "other")
    assert_same_bits(Device(server, first_model=site.folder / "other").fetch()[0], weights)


def test_an_app_fetches_into_its_own_arrays_and_leaves_out_frozen_ones(site):
    server = site.serve_plainly(large_model(), FROZEN)
    moved = []
    published = join(server, progress=moved.append).find_model()
    own = {"w": np.zeros(300_000, np.float64)}
    published.fetch_into(own)
    assert own["w"].tolist() == large_model()["w"].tolist()
    assert moved[-1].bytes_total < large_model()["w"].nbytes
    with pytest.raises(fedpress.Error, match=r"expected F32\[300000\], got F64\[3\]"):
        published.fetch_into({"w": np.zeros(3)})
    with pytest.raises(fedpress.Error, match="for another model"):
        join(server, expect={"v": np.zeros(1)}).fetch_model()
    with pytest.raises(fedpress.Error, match="must name the one"):
        join(server, job="*").fetch_model()


@both_doors_slow
def test_a_download_goes_on_in_the_apps_next_run(site):
    model = {"w": weights_like_a_network(1_500_000)}
    server = site.serve_plainly(model)

    def stop(progress):
        if progress.bytes_done > 2_000_000:
            raise KeyboardInterrupt

    first_run = join(server, state_dir=site.folder / "a", progress=stop)
    with first_run, pytest.raises(KeyboardInterrupt):
        first_run.fetch_model()
    with Proxy(server.address) as link:
        assert_same_bits(join(link, state_dir=site.folder / "a").fetch_model(), model)
        assert link.moved[DOWN] < 4_000_000


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_a_damaged_copy_is_fetched_again(site, caplog, has_moved_on):
    server = site.serve_plainly(large_model(), FROZEN)
    device = Device(server, state_dir=site.folder / "device")
    device.fetch()
    for file in site.folder.glob("device/published-*/*.values"):
        with file.open("r+b") as values:
            values.seek(300_000)
            values.write(b"rust")
    if has_moved_on:
        train(site, server, small_step(2))
    assert_same_bits(device.await_round(int(has_moved_on))[0], site.export())
    assert "fetched again" in caplog.text


@both_doors_slow
def test_fetching_leaves_an_open_task_and_its_round_alone(site):
    server = site.serve_plainly(large_model(), "[compression]\nupload = 'none'" + FROZEN)
    client = join(server, state_dir=site.folder / "a")
    join(server, "bystander").fetch_model()  # The round has one place.
    task = client.next_task(timeout=60)
    trained = task.weights["w"] + 1
    assert_same_bits(client.fetch_model(), large_model())
    assert client.held_version == task.version
    assert task.submit({"w": trained}, examples=1).accepted
    assert site.model_after(1)["w"] == pytest.approx(large_model()["w"] + 1, abs=1e-6)


@pytest.mark.fleet
def test_the_best_model_is_published_once_there_is_one(site):
    (site.folder / "score.py").write_text(
        "import json, sys\nfrom safetensors.numpy import load_file\n"
        "print(json.dumps({'score': float(load_file(sys.argv[-1])['w'][0])}))"
    )
    job = f"[evaluation]\ncommand = {json.dumps([sys.executable, 'score.py'])}\nevery = 1\n"
    job += "best = 'score'\ngoal = 'max'\n[publish]\nmodel = 'best'"
    server = site.serve_plainly(SMALL, "rounds = 3\n" + job, "keep_checkpoints = 1")
    client = join(server)
    with pytest.raises(fedpress.Error, match="has evaluated none") as raised:
        client.fetch_model()
    assert raised.value.code == "not_found"
    for step in [1, 2, -5]:
        deliver(client, step)
    assert client.next_task(timeout=60) is None
    assert client.fetch_model()["w"].tolist() == [3] * 4
    assert client.find_model().round == 2


def test_an_admins_pick_outlasts_pruning_a_rollback_and_a_restart(site):
    server = site.serve_plainly(SMALL, "[publish]\nmodel = 'picked'", "keep_checkpoints = 2")
    client = join(server)
    train(site, server, 1, 1)
    with pytest.raises(fedpress.Error, match="an admin has picked none"):
        client.fetch_model()
    assert "there is no round 9" in site.run("publish", "job.toml", "--round", 9, code=1)
    site.run("publish", "job.toml", "--round", 2)
    train(site, server, 1, 1, 1)
    assert "no longer kept" in site.run("publish", "job.toml", "--round", 1, code=1)
    site.run("rollback", "job.toml", "--round", 0)
    server = restart(site, server)
    assert client.fetch_model(timeout=60)["w"].tolist() == [2] * 4
    site.run("publish", "job.toml", "--round", 0)
    assert client.fetch_model()["w"].tolist() == [0] * 4

    restart(site, server, "--set=publish.model=newest")
    assert 'set it to "picked"' in site.run("publish", "job.toml", "--round", 0, code=1)


@pytest.mark.fleet
def test_an_interval_holds_back_new_rounds_but_neither_a_rollback_nor_the_end(site):
    server = site.serve_plainly(SMALL, "rounds = 3\n[publish]\ninterval = '1h'")
    device = Device(server)
    train(site, server, 1)
    device.await_round(1)
    train(site, server, 1)
    assert device.fetch()[0]["w"][0] == 1
    site.run("rollback", "job.toml", "--round", 0)
    assert device.fetch()[0]["w"][0] == 0
    train(site, server, 5, 5, 5)
    assert device.await_round(3)[0]["w"][0] == 15


@pytest.mark.fleet
def test_a_restored_backup_is_published_to_devices_that_were_ahead(site):
    server = site.serve_plainly(SMALL)
    device = Device(server)
    device.fetch()
    shutil.copytree(site.folder / "state", site.folder / "backup")
    train(site, server, 1)
    device.await_round(1)
    restart(site, server, "--set=server.state_dir=backup")
    assert device.fetch()[0]["w"][0] == 0


def test_only_clients_that_could_train_get_the_model_and_only_if_it_is_published(site):
    server = site.serve_plainly(SMALL, "[selection]\nrequire = { app = 'paid' }")
    with pytest.raises(fedpress.Error, match="app"):
        join(server).fetch_model()
    paid = join(server, attributes={"app": "paid"})
    found = paid.find_model()
    restart(site, server, "--set=publish.model=none")
    for call in [paid.fetch_model, found.fetch]:
        with pytest.raises(fedpress.Error, match="publishes no model"):
            call(timeout=60)


def test_a_job_that_a_release_began_publishes_only_once_its_file_says_so(site):
    shutil.copytree(ROOT / "tests/samples/format-1", site.folder, dirs_exist_ok=True)
    server = site.serve()
    with pytest.raises(fedpress.Error, match="publishes no model"):
        join(server).fetch_model()
    server = restart(site, server, "--set=publish.model=newest")
    assert join(server).fetch_model()["w"].tolist() == [0, 4, 3, 8] * 4


@pytest.mark.fleet
def test_a_damaged_record_or_earlier_model_costs_only_a_patch(site):
    server = site.serve_plainly(large_model(), FROZEN, "keep_checkpoints = 1")
    devices = [Device(server, name) for name in "ab"]
    train(site, server, small_step(2))
    for device in devices:
        device.await_round(1)
    train(site, server, small_step(3))
    for device, pattern in zip(devices, ["*.safetensors", "published.json"], strict=True):
        [file] = site.folder.glob(f"state/published/{pattern}")
        file.write_bytes(file.read_bytes()[:-9] + b"corrosion")
        server = restart(site, server)
        assert_same_bits(device.fetch()[0], site.export())
        assert "publishing goes on without a file" in server.log()


@pytest.mark.parametrize(
    ("tables", "error"),
    [
        ("[publish]\nmodel = 'latest'", "publish.model"),
        ("[publish]\nmodel = 'best'", "needs evaluation.best"),
        ("[publish]\nmodel = 'picked'\ninterval = '1h'", "published at once"),
        (
            "[publish]\nmodel = 'best'\n[privacy]\nclip_norm = 1\nnoise_multiplier = 1\n"
            "release_metrics = true\n"
            "[evaluation]\nclients = 2\nevery = 1\nbest = 'loss'\ngoal = 'min'",
            "the privacy account does not cover",
        ),
    ],
)
def test_a_policy_that_cannot_hold_is_refused(site, tables, error):
    site.write_job(job=tables, server="insecure = true")
    assert error in site.run("serve", "job.toml", "--check", code=1)


@both_doors_slow
def test_a_relay_fetches_each_tensor_once_for_all_its_devices(site):
    model = large_model() | {"base": weights_like_a_network(2_700_000, 1)}  # Over one call's 8 MiB.
    root = site.serve_plainly(model, "rounds = 1\n[publish]\nkeep = 2" + FROZEN + RELAYS)
    with Proxy(root.grpc_address) as link:
        site.run(
            "enroll", "job.toml", "r", "--relay=localhost", "--server", link.address, "-o", "r"
        )
        relay = site.start_relay("r", "--set=server.state_dir=relay", *WITH_MONITOR)
        devices = [Device(relay, name) for name in "abc"]
        assert_same_bits(devices[0].fetch()[0], model)
        before = link.moved[DOWN]
        assert_same_bits(devices[1].fetch()[0], model)
        assert link.moved[DOWN] - before < 100_000

        deliver(devices[2].client, small_step(2))
        assert devices[2].client.next_task(timeout=60) is None
        weights, moved = devices[0].fetch()
        assert_same_bits(weights, site.export())
        assert moved < 0.6 * weights["w"].nbytes
        series = 'fedpress_bytes_total{codec="difference",direction="down"}'
        assert scrape(relay.monitor)[series] == moved

        root.kill()
        assert_same_bits(devices[1].fetch()[0], weights)


@pytest.mark.fleet
@both_doors
def test_the_next_leader_sends_patches_on_what_the_last_one_published(site):
    etcd = Etcd(site)
    ports = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    save_file(large_model(), site.folder / "model.safetensors")
    job = f"clients_per_round = 1\n[cluster]\netcd = {etcd.addresses}\nlease = '3s'" + FROZEN
    site.write_job(job=job, server=f"insecure = true\naddress = {ports}\nkeep_checkpoints = 1")
    leader = site.serve(*site.listen_flags(ports[0]))
    standby = site.start("serve", "job.toml", *site.listen_flags(ports[1]))
    wait_for(lambda: "standing by" in standby.log())
    both = ",".join(map(site.plain_address, ports))
    device = Device({"server": both, "name": "device", "insecure": True})
    train(site, leader, small_step(2))
    device.await_round(1)
    train(site, leader, small_step(3))
    leader.kill()
    weights, moved = device.fetch()
    assert_same_bits(weights, site.export())
    assert moved < 0.6 * weights["w"].nbytes
