"""Several jobs on one server, each through the real programs."""

import json
import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from clients import Crowd, deliver, join
from etcd import Etcd
from harness import BUILD, WITH_MONITOR, both_doors, free_port, scrape, wait_for
from safetensors.numpy import save_file
from submitting import audit_log, folder_of, model_of, states, status_of, submit, write_job

import fedpress

MAIN = "Büro 1"  # The folder of every test's job file.
MODEL = {"w": np.zeros(4)}
LOSSLESS = "\n[compression]\ndownload = 'none'\nupload = 'none'"


@both_doors
def test_each_client_trains_the_job_that_it_names_and_all_survive_a_kill(site):
    server = site.serve_plainly(MODEL, flags=WITH_MONITOR)
    assert submit(site, "keyboard", "rounds = 2") == "Submitted job keyboard.\n"
    assert states(site) == {MAIN: "running", "keyboard": "running"}
    nameless, named = join(server, "a"), join(server, "b", job="keyboard")
    assert deliver(nameless, 1).accepted
    assert deliver(named, 5).accepted
    task = named.next_task(timeout=60)
    assert task.job == "keyboard"
    trained = {"w": task.weights["w"] + 5}

    server.kill()
    server.wait()
    server = site.serve(*WITH_MONITOR)
    assert task.submit(trained, examples=1, timeout=60).accepted
    assert named.next_task(timeout=60) is None
    assert deliver(join(server, "c", job=MAIN), 1).accepted
    assert list(model_of(site, "keyboard", 2)["w"]) == [10] * 3
    assert list(site.model_after(2)["w"]) == [2] * 4
    assert "[keyboard] the job is finished" in server.log()

    metrics = scrape(server.monitor)
    assert metrics["fedpress_finished"] == 0
    assert metrics['fedpress_finished{job_name="keyboard"}'] == 1
    assert metrics['fedpress_job_state{job_name="keyboard",state="finished"}'] == 1
    with pytest.raises(fedpress.Error, match='no job named "keybaord"'):
        join(server, job="keybaord").next_task(timeout=60)


@both_doors
def test_a_client_that_takes_any_job_does_all_that_it_fits_and_may_join(site):
    server = site.serve_plainly(MODEL, "rounds = 2")
    submit(site, "open", "rounds = 3")
    submit(site, "listed", "[selection]\nclients = ['clinic-*']")
    submit(site, "picky", "[selection.require]\nos = 'ios'")
    client, done = join(server, "phone", job="*"), []
    while task := client.next_task(timeout=60):
        done.append(task.job)
        assert task.submit({"w": task.weights["w"] + 1}, examples=1).accepted
    assert sorted(done) == [MAIN] * 2 + ["open"] * 3
    assert list(model_of(site, "open", 3)["w"]) == [3] * 3

    with pytest.raises(fedpress.Error, match="phone"):
        join(server, "phone", job="listed").next_task(timeout=60)
    assert join(server, "clinic-7", job="*").next_task(timeout=60).job == "listed"


@both_doors
def test_a_job_is_paused_stopped_resumed_and_removed_while_another_goes_on(site):
    server = site.serve_plainly(MODEL)
    submit(site, "side")
    main, side = join(server, "a"), join(server, "b", job="side")
    assert deliver(side, 1).accepted
    model_of(site, "side", 1)
    held = main.next_task(timeout=60)

    site.run("pause", "job.toml", "--job=side")
    wait_for(lambda: states(site) == {MAIN: "running", "side": "paused"})
    assert "fedpress stop" in site.run("remove", "job.toml", "--job=side", code=1)
    site.run("stop", "job.toml", "--job=side")
    assert side.next_task(timeout=60) is None
    assert status_of(site, "side")["state"] == states(site)["side"] == "stopped"
    site.run("resume", "job.toml", "--job=side")
    side = join(server, "b", job="side")
    assert deliver(side, 1).accepted
    assert list(model_of(site, "side", 2)["w"]) == [2] * 3

    late = side.next_task(timeout=60)
    trained = {"w": late.weights["w"]}
    site.run("stop", "job.toml", "--job=side")
    site.run("remove", "job.toml", "--job=side")
    assert not late.submit(trained, examples=1, timeout=60).accepted
    assert list((site.folder / "state/host/jobs").iterdir()) == []
    assert "only be stopped" in site.run("remove", "job.toml", "--job", MAIN, code=1)
    assert held.submit({"w": held.weights["w"] + 7}, examples=1).accepted

    submit(site, "side", model={"w": np.ones(2)})
    assert status_of(site, "side")["round"] == 0
    actions = [(entry["action"], "failure" in entry) for entry in audit_log(site)]
    assert actions[2:6] == [("pause", False), ("remove", False), ("remove", True), ("stop", False)]


@both_doors
def test_an_admin_does_it_all_from_elsewhere_under_tls_and_a_client_cannot(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job="[tls]\nadmins = ['admin', 'ops']")
    server = site.serve()
    site.run("enroll", "job.toml", "ops", "--admin", "-o", "ops.toml", "--server", server.address)
    site.run("enroll", "job.toml", "dev", "-o", "dev.toml", "--server", server.address)
    big = {"w": np.random.default_rng(1).normal(size=700_000).astype(np.float32)}
    assert "is no admin" in submit(site, "big", admin="dev.toml", code=1)
    submit(site, "big", "rounds = 1" + LOSSLESS, big, admin="ops.toml")
    assert deliver(fedpress.Client(site.folder / "dev.toml", job="big"), 0.5).accepted

    assert model_of(site, "big", 1, "ops.toml")["w"] == pytest.approx(big["w"] + 0.5, abs=1e-6)
    for flags in [[], ["--csv"], ["--round=1", "--json"], ["--watch"]]:
        wait_for(lambda: states(site, "ops.toml")["big"] == "finished")
        remote = site.run("status", "ops.toml", "--job=big", *flags)
        assert remote == site.run("status", "job.toml", "--job=big", *flags)
    assert "no round 9" in site.run("export", "ops.toml", "--job=big", "--round=9", "-o=x", code=1)
    assert 'did you mean "big"' in site.run("status", "ops.toml", "--job=bigg", code=1)
    site.run("rollback", "ops.toml", "--job=big", "--round=0")
    entry = audit_log(site)[-1]
    assert (entry["who"], entry["action"], entry["job"]) == ("ops", "rollback", "big")
    assert len(entry["certificate"]) == 64


def test_a_submitted_job_has_only_the_commands_plugins_and_paths_that_the_host_allows(site):
    script = site.folder / "score.sh"
    script.write_text("#!/bin/sh\ntouch ran\necho '{\"score\": 3}'\n")
    script.chmod(0o755)
    (plugin,) = BUILD.glob("**/libsign_codec.so")
    shutil.copy(plugin, site.folder / "sign.so")
    for folder in ["models", "private"]:
        (site.folder / folder).mkdir()
        save_file(MODEL, site.folder / folder / "m.safetensors")
    (site.folder / "models/link.safetensors").symlink_to("../private/m.safetensors")
    server = site.serve_plainly(MODEL)
    evaluated = "rounds = 1\n[evaluation]\ncommand = './score.sh'"
    signed = "[compression]\nplugins = 'sign.so'\nupload = 'sign'"

    def from_server(path):
        return ["--model-on-server", f"--set=job.model={path}"]

    assert "job.toml:6: evaluation.command: no [[sub" in submit(site, "a", evaluated, code=1)
    external = "[aggregation]\nstrategy = 'external'\ncommand = './score.sh'"
    assert "aggregation.command: no [[sub" in submit(site, "a", external, code=1)
    assert "compression.plugins: no [[sub" in submit(site, "a", signed, code=1)
    assert "`models`" in submit(site, "a", flags=from_server("models/m.safetensors"), code=1)
    assert "sign.so" not in (site.folder / f"/proc/{server.pid}/maps").read_text()

    with (site.folder / "job.toml").open("a") as job:
        job.write("[[submissions.allow]]\ncommand = './score.sh'\nplugin = 'sign.so'\n")
        job.write("models = 'models'\n")
    assert "submissions.allow" in site.run("reload", "job.toml")
    other_words = evaluated.replace("'./score.sh'", "['./score.sh', '-x']")
    assert "no [[sub" in submit(site, "a", other_words, code=1)
    for path in ["models/../private/m.safetensors", "models/link.safetensors"]:
        assert "`models`" in submit(site, "a", flags=from_server(path), code=1)
    submit(site, "a", evaluated + "\n[server]\nstate_dir = '../elsewhere'")
    submit(site, "b", signed, flags=from_server("models/m.safetensors"))
    assert deliver(join(server, job="a")).accepted
    wait_for(lambda: states(site)["a"] == "finished")
    assert status_of(site, "a")["history"][0]["evaluation"]["metrics"] == {"score": 3}
    assert not (site.folder.parent / "elsewhere").exists()

    site.edit_job("command = './score.sh'\n", "")
    assert "job a: " in site.run("reload", "job.toml", code=1)


def test_a_bad_submission_names_its_mistake_and_leaves_nothing(site):
    site.serve_plainly(MODEL, "[submissions]\nmax_jobs = 1\nmax_model_mib = 1")
    assert 'a/job.toml:4: unknown key "round" in [job]; did you mean "rounds"' in submit(
        site, "a", "round = 3", code=1
    )
    assert "max_model_mib" in submit(site, "a", model={"w": np.zeros(200_000)}, code=1)
    assert "NaN" in submit(site, "a", model={"w": np.full(3, np.nan)}, code=1)
    assert "already" in submit(site, "a", f"name = '{MAIN}'", code=1)
    assert "job.name" in submit(site, "a", "name = '*'", code=1)
    assert [path for path in (site.folder / "state/host").rglob("*.safetensors")] == []
    submit(site, "a", "name = '../Ü x'")
    assert list(states(site)) == [MAIN, "../Ü x"]
    assert "max_jobs allows 1" in submit(site, "b", code=1)


def test_an_update_gives_a_finished_job_more_rounds_and_a_bad_one_changes_nothing(site):
    server = site.serve_plainly(MODEL)
    submit(site, "side", "rounds = 1")
    assert deliver(join(server, job="side"), 1).accepted
    frozen = "rounds = 2\n[[layer]]\nmatch = 'w'\nrole = 'buffer'"
    assert "now buffer" in submit(site, "side", frozen, flags=["--update"], code=1)
    other = {"w": np.ones(3)}
    assert "began with" in submit(site, "side", model=other, flags=["--update"], code=1)
    wait_for(lambda: states(site)["side"] == "finished")
    submit(site, "side", "rounds = 2", flags=["--update"])
    assert deliver(join(server, job="side"), 1).accepted
    assert list(model_of(site, "side", 2)["w"]) == [2] * 3


@pytest.mark.parametrize("broken", ["side", MAIN])
def test_a_damaged_job_fails_alone_and_goes_on_once_it_is_mended(site, broken):
    server = site.serve_plainly(MODEL)
    submit(site, "side")
    sound = "side" if broken == MAIN else MAIN
    state = site.folder / "state" if broken == MAIN else folder_of(site, "side") / "state"
    client = join(server, job=broken)
    task = client.next_task(timeout=60)
    trained = {"w": task.weights["w"] + 1}
    (master,) = state.glob("epoch-*/round-000000-*.safetensors")
    whole = master.read_bytes()
    with master.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x01")
    assert task.submit(trained, examples=1).accepted
    wait_for(lambda: states(site)[broken] == "failed")
    assert deliver(join(server, "b", job=sound)).accepted

    server.kill()
    server.wait()
    server = site.serve()
    assert master.name in site.run("jobs", "job.toml")
    assert deliver(join(server, "b", job=sound)).accepted
    master.write_bytes(whole)
    site.run("resume", "job.toml", "--job", broken)
    assert model_of(site, broken, 1)["w"][0] == 1


@pytest.mark.fleet
def test_a_job_whose_command_hangs_holds_up_no_other(site):
    hang = "['sh', '-c', 'sleep 600']"
    server = site.serve_plainly(MODEL, f"[[submissions.allow]]\ncommand = {hang}")
    submit(site, "stuck", f"[aggregation]\nstrategy = 'external'\ncommand = {hang}")
    assert deliver(join(server, job="stuck")).accepted
    client = join(server, "b")
    for _ in range(3):
        assert deliver(client, 1).accepted
    site.run("stop", "job.toml", "--job=stuck")
    site.run("remove", "job.toml", "--job=stuck")
    assert site.model_after(3)["w"][0] == 3


@pytest.mark.fleet
def test_stalled_downloads_hold_up_neither_another_job_nor_the_stop_of_their_own(site):
    server = site.serve_plainly(MODEL, "[limits]\ntransfer_mib = 1\nstall_timeout = '10m'")
    submit(site, "big", "clients_per_round = 3" + LOSSLESS, {"w": np.ones(30_000_000, np.float32)})
    has_begun, may_go_on = threading.Event(), threading.Event()

    def stall(*_):
        has_begun.set()
        may_go_on.wait(120)

    with Crowd() as crowd:
        for name in "xyz":
            client = join(server, name, job="big", progress=stall)
            crowd.start(lambda client: client.next_task(timeout=60).weights, client)
        try:
            assert has_begun.wait(60)
            assert deliver(join(server), 1).accepted
            site.run("stop", "job.toml", "--job=big")
        finally:
            may_go_on.set()
    assert states(site)["big"] == "stopped"


@pytest.mark.fleet
@both_doors
def test_each_job_has_its_own_privacy_account(site):
    server = site.serve_plainly(MODEL)
    private = "clients_per_round = 3\n[privacy]\nsecure_aggregation = true\nclip_norm = 1\n"
    submit(site, "one", private + "noise_multiplier = 1")
    submit(site, "two", private + "noise_multiplier = 1")
    with Crowd() as crowd:
        for name, rounds in {"one": 1, "two": 2}.items():
            clients = [join(server, str(number), job=name) for number in range(3)]
            for _ in range(rounds):
                crowd.run_round(clients, [0.1] * 3)
    one, two = status_of(site, "one"), status_of(site, "two")
    assert one["epsilon"] == two["history"][0]["epsilon"] < two["epsilon"]
    assert "epsilon" not in site.status()


@both_doors
def test_a_relay_follows_the_roots_jobs_as_they_come_change_and_go(site):
    root = site.serve_plainly(MODEL, "[tls]\nrelays = ['r']")
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    relay = site.start_relay("r.toml")
    held = join(relay, "a").next_task(timeout=60)
    submit(site, "side", "clients_per_round = 2\nrounds = 1")
    with Crowd() as crowd:
        crowd.run_round([join(relay, "b", job="side"), join(root, "c", job="side")], [1, 3])
        submit(site, "side", "rounds = 2", flags=["--update"])
        wait_for(lambda: "job side starts over" in relay.log())
        crowd.run_round([join(relay, "b", job="side")], [1])
    assert list(model_of(site, "side", 2)["w"]) == [3] * 3

    median = "clients_per_round = 3\n[aggregation]\nstrategy = 'median'"
    submit(site, "robust", median)
    with pytest.raises(fedpress.Error, match="only its root serves job robust"):
        join(relay, job="robust", give_up_after=2).next_task(timeout=60)
    both = SimpleNamespace(address=f"{relay.address},{root.address}")
    assert join(both, job="robust").next_task(timeout=60).job == "robust"
    site.run("remove", "job.toml", "--job=side")
    wait_for(lambda: not list((site.folder / "relay-state/host/jobs").iterdir()))
    with pytest.raises(fedpress.Error, match="no job named"):
        join(relay, job="side").next_task(timeout=60)
    assert held.submit({"w": held.weights["w"] + 1}, examples=1, timeout=60).accepted
    assert "standing by" not in relay.log()


@pytest.mark.fleet
@both_doors
def test_the_next_leader_has_the_submitted_jobs_and_the_reloaded_file(site):
    etcd = Etcd(site)
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    both = SimpleNamespace(address=",".join(map(site.plain_address, addresses)))
    save_file(MODEL, site.folder / "model.safetensors")
    site.write_job(
        job=f"rounds = 5\n[cluster]\netcd = {etcd.addresses}\nlease = '3s'",
        server=f"insecure = true\naddress = {addresses}",
    )
    leader = site.serve(*site.listen_flags(addresses[0]))
    standby = site.start("serve", "job.toml", *site.listen_flags(addresses[1]))
    wait_for(lambda: "standing by" in standby.log())
    submit(site, "side", "clients_per_round = 2")
    submit(site, "ended")
    site.run("stop", "job.toml", "--job=ended")
    site.edit_job("rounds = 5", "rounds = 6")
    site.run("reload", "job.toml")
    assert deliver(join(both, "a", job="side"), 2).accepted

    leader.kill()
    assert deliver(join(both, "b", job="side"), 4).accepted
    assert model_of(site, "side", 1)["w"][0] == 3
    listed = {job["name"]: job for job in json.loads(site.run("jobs", "job.toml", "--json"))}
    assert (listed["ended"]["state"], listed[MAIN]["rounds"]) == ("stopped", 6)
    site.run("remove", "job.toml", "--job=ended")


@pytest.mark.fleet
def test_exit_when_done_waits_for_every_job(site):
    server = site.serve_plainly(MODEL, "rounds = 1", flags=["--exit-when-done"])
    site.run("submit", write_job(site, "side", "rounds = 1"), "--credentials", "job.toml")
    for job in ["", "side"]:
        time.sleep(0.5)
        client = join(server, job=job)
        assert deliver(client).accepted
        assert client.next_task(timeout=60) is None
    assert server.wait(30) == 0
    (folder_of(site, "side") / "submission.json").write_text("{")
    assert "submission.json is damaged" in site.run("serve", "job.toml", "--exit-when-done", code=1)


@pytest.mark.fleet
def test_a_failed_job_keeps_only_its_own_clients_waiting_and_the_last_ends_the_server(site):
    server = site.serve_plainly(MODEL, "rounds = 1")
    submit(site, "side", "[selection]\nclients = ['x']")
    (folder_of(site, "side") / "model.safetensors").unlink()
    site.run("stop", "job.toml", "--job=side", code=1)
    client = join(server, job="*")
    assert deliver(client).accepted
    assert client.next_task(timeout=30) is None
    (site.folder / "model.safetensors").unlink()
    site.start("stop", "job.toml")
    assert server.wait(30) == 1
