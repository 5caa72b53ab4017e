import json
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest
from clients import Crowd, deliver, join
from harness import WITH_MONITOR, both_doors, both_doors_slow, fetch, free_port, scrape, wait_for

import fedpress

MODEL = {"w": np.zeros(4)}
RELAYS = "\n[tls]\nrelays = ['r']\n[cluster]\nrelay_timeout = '3s'"


def start_relay(site, name, **options):
    return site.start_relay("r.toml", f"--set=server.state_dir={name}", *WITH_MONITOR, **options)


def start(site, job, model=MODEL):
    """Returns the root, and two relays that share a credential."""
    root = site.serve_plainly(model, job + RELAYS, flags=WITH_MONITOR)
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    return root, start_relay(site, "first"), start_relay(site, "second")


def either(*servers):
    return SimpleNamespace(address=",".join(server.address for server in servers))


def names_in(record):
    return [client["name"] for client in record["participants"] if client["outcome"] == "accepted"]


@both_doors
def test_relays_give_the_single_servers_model(site):
    random = np.random.default_rng(1)
    model = {"w": random.normal(size=70_000).astype(np.float32), "count": np.array(0)}
    model |= {"bn.running_var": np.ones(3, np.float32), "base": np.ones(5, np.float16)}
    job = (
        "clients_per_round = 6\n[aggregation]\nstrategy = 'fedavgm'\nmax_norm = 4\nmax_examples = 4"
    )
    job += "\n[compression]\ndownload = 'none'\nupload = 'none'\npatch = 'fp16'"
    job += "\n[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    changes = random.normal(0, 0.01, (3, 6, 70_000)).astype(np.float32)

    def train(servers):
        clients = [join(server, str(i)) for i, server in enumerate(servers)]
        for number in range(3):
            for i, client in enumerate(clients):
                task = client.next_task(timeout=60)
                trained = {
                    "w": task.weights["w"] + changes[number, i] * i,
                    "count": 10 * number + i,
                }
                trained["bn.running_var"] = task.weights["bn.running_var"] + i
                assert task.weights["base"].sum() == 5
                assert task.submit(trained, examples=i, metrics={"loss": i}).accepted
        return site.model_after(3), site.round(3)

    expected, plain_record = train([site.serve_plainly(model, job, "state_dir = 'single'")] * 6)
    root, first, second = start(site, job, model)
    result, record = train([root, first, first, first, second, second])
    for name, values in expected.items():
        assert result[name] == pytest.approx(values, rel=1e-6, abs=5e-7)
    assert [client.get("relay") for client in record["participants"]] == [None, *"rrrrr"]
    for field in ["clients", "examples", "metrics", "bytes_up"]:
        assert record[field] == plain_record[field]
    assert scrape(root.monitor)["fedpress_relays"] == 2


@pytest.mark.parametrize("moves_to", ["second", "root"])
@both_doors
def test_a_dead_relays_updates_come_again_and_count_once(site, moves_to):
    job = "clients_per_round = 2\n[compression]\nupload = 'topk:rate=0.5'\nmin_elements = 1"
    root, first, second = start(site, job)
    mover = join(either(first, second if moves_to == "second" else root), "a")
    assert deliver(mover, np.array([2, 4, 6, 8])).provisional
    wait_for(lambda: site.status()["server"]["updates"] == 1)
    assert mover.check_in().task is None
    first.kill()
    stayer = join(second, "b")
    with Crowd() as crowd:
        crowd.run_round([stayer], [0])
        crowd.run_round([mover, stayer], [0, 0])
        # The second round has the residual, once.
        assert site.model_after(1)["w"].tolist() == [0, 0, 3, 4]
        assert site.model_after(2)["w"].tolist() == [1, 2, 3, 4]


@both_doors
def test_a_client_that_is_at_two_relays_counts_once(site):
    _, first, second = start(site, "clients_per_round = 2")
    with join(first, "a", state_dir=site.folder / "a") as client:
        deliver(client, 2)
    with join(second, "a", state_dir=site.folder / "a") as client:
        assert client.check_in().task is None
        assert len(list(site.folder.glob("*/epoch-*/spool-*/*.update"))) == 2
        deliver(join(first, "b"), 4)
        assert client.next_task().round == 2
    assert names_in(site.round(1)) == ["a", "b"]
    assert site.model_after(1)["w"][0] == 3


@both_doors_slow
def test_a_round_opens_again_when_a_relay_hangs_before_its_sum(site):
    root, first, second = start(site, "clients_per_round = 2")
    lost = join(first, "lost")
    deliver(lost, 1000)
    wait_for(lambda: site.status()["server"]["updates"] == 1)
    first.send_signal(signal.SIGSTOP)
    deliver(join(second, "a"), 2)
    deliver(join(second, "b"), 4)
    assert site.model_after(1)["w"][0] == 3
    assert "has gone silent" in root.log()
    first.send_signal(signal.SIGCONT)
    deliver(lost, 1)
    deliver(join(second, "a"), 1)
    assert site.model_after(2)["w"][0] == 4


@both_doors_slow
def test_relays_outlive_a_root_that_restarts_with_other_settings(site):
    root, first, _ = start(site, "clients_per_round = 2\nconfig.rate = 1")
    first.terminate()
    assert first.wait(10) == 0
    first = start_relay(site, "first", listen=first.grpc_address)
    deliver(join(first, "a"), 2)
    root.kill()
    wait_for(lambda: fetch(f"{first.monitor}/readyz")[0] == 503)
    site.serve("--set=job.config.rate=2")
    wait_for(lambda: "new settings" in first.log())
    task = join(first, "b").next_task()
    assert task.config["rate"] == 2
    task.submit({"w": task.weights["w"] + 4}, examples=1)
    assert site.model_after(1)["w"][0] == 3

    site.run("rollback", "job.toml", "--round", 0)
    wait_for(lambda: scrape(first.monitor)["fedpress_round"] == 0)
    for name in "ab":
        deliver(join(first, name), 7)
    assert site.model_after(1)["w"][0] == 7


@both_doors_slow
def test_places_are_shared_in_proportion_and_evaluation_goes_through(site):
    job = "rounds = 30\nclients_per_round = 4\n[evaluation]\nevery = 10\nclients = 3"
    root, first, second = start(site, job)
    site.run("pause", "job.toml")

    def take_part(client):
        for task in client:
            task.submit(task.weights, examples=1, metrics={"score": 5})

    with Crowd() as crowd:
        servers = [first] * 8 + [second] * 4 + [root] * 4
        runs = [
            crowd.start(take_part, join(server, f"{i:02}", kinds=["train", "evaluate"]))
            for i, server in enumerate(servers)
        ]
        wait_for(lambda: scrape(second.monitor)['fedpress_clients{state="waiting"}'] == 4)
        assert scrape(first.monitor)['fedpress_clients{state="training"}'] == 0
        site.run("resume", "job.toml")
        for run in runs:
            run.result(120)
    numbers = [int(name) for number in range(1, 31) for name in names_in(site.round(number))]
    assert np.histogram(numbers, [0, 8, 12, 16])[0] == pytest.approx([60, 30, 30], abs=15)
    evaluation = site.round(30)["evaluation"]
    assert (evaluation["clients"], evaluation["metrics"]) == (3, {"score": 5})


@both_doors
def test_clipping_by_clients_goes_through_relays(site):
    job = "clients_per_round = 4\n[privacy]\nclip_norm = 1\n"
    job += "noise_multiplier = 0.001\nnoise = 'client'"
    root, first, second = start(site, job, MODEL | {"bn.running_mean": np.zeros(1)})
    with Crowd() as crowd:
        clients = [join(server, str(i)) for i, server in enumerate([root, first, first, second])]
        crowd.run_round(clients, [{"w": 40, "bn.running_mean": 60}] * 4)
        model = site.model_after(1)
    assert (model["w"][0], model["bn.running_mean"][0]) == pytest.approx((0.4, 0.6), abs=0.01)


def test_each_clients_noise_goes_through_relays(site):
    job = "clients_per_round = 4\n[compression]\nupload = 'none'\n"
    job += "[privacy]\nclip_norm = 2\nnoise_multiplier = 1.5\nnoise = 'client'"
    root, first, second = start(site, job, {"w": np.zeros(50_000)})
    with Crowd() as crowd:
        clients = [join(server, str(i)) for i, server in enumerate([root, first, first, second])]
        crowd.run_round(clients, [0] * 4)
        noise = site.model_after(1)["w"]
    assert noise.std() == pytest.approx(2 * 1.5 * 4**0.5 / 4, rel=0.03)
    epsilon = pytest.approx(site.status()["epsilon"])
    wait_for(lambda: scrape(first.monitor)["fedpress_epsilon"] == epsilon)


def test_relays_get_no_places_while_the_server_evaluates(site):
    wait = ["sh", "-c", "until [ -e go ]; do sleep 0.05; done; echo '{\"loss\": 1}'"]
    job = f"clients_per_round = 1\n[evaluation]\nevery = 1\ncommand = {json.dumps(wait)}"
    _, relay, _ = start(site, job)
    client = join(relay)
    deliver(client, 1)
    wait_for(lambda: scrape(relay.monitor)["fedpress_round"] == 1)
    with pytest.raises(fedpress.Error, match="time"):
        client.next_task(timeout=2)
    (site.folder / "go").touch()
    assert client.next_task(timeout=60).round == 2


@pytest.mark.parametrize("restart", [False, True])
@both_doors
def test_a_new_relay_does_without_damaged_patches(site, restart):
    job = "clients_per_round = 1\n[compression]\ndownload = 'none'\nupload = 'none'\npatch = 'fp16'"
    root = site.serve_plainly({"w": np.zeros(2000, np.float32)}, job + RELAYS)
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    deliver(join(root), 1)
    site.round(1)
    next(site.folder.rglob("*.patch")).write_text("damaged")
    if restart:
        root.kill()
        root.wait()
        site.serve()
    client = join(start_relay(site, "first"))
    for number in (2, 3):
        deliver(client, 1)
        assert set(site.model_after(number)["w"]) == {number}


@both_doors_slow
def test_a_client_that_asks_without_waiting_gets_a_free_place(site):
    _, relay, _ = start(site, "clients_per_round = 3")
    deliver(join(relay, "a"))
    time.sleep(2)  # Until the relay's first share of the round has lapsed.
    client = join(relay, "b")
    for _ in range(5):
        if (answer := client.check_in()).task:
            return
        time.sleep(answer.come_back_after)
    pytest.fail("the client never got a task")


@both_doors
def test_identities_and_revocations_are_the_roots(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job="clients_per_round = 1" + RELAYS)
    root = site.serve()

    def enroll(name, *flags, code=0):
        address = root.grpc_address if flags else root.address
        output = ["-o", f"{name}.toml", "--server", address]
        return site.run("enroll", "job.toml", name, *output, *flags, code=code)

    assert "tls.relays" in enroll("a", "--relay=localhost", code=1)
    assert "tls.relays" in enroll("r", code=1)
    enroll("a")
    enroll("r", "--relay=127.0.0.1")
    quiet = ["--set=server.monitor=", "--set=server.listen=127.0.0.1:0"]
    site.run("enroll", "job.toml", "b", "-o", "b.toml", "--server", root.grpc_address)
    assert "b is no relay" in site.run("relay", "b.toml", *quiet, code=1)
    assert "from its root" in site.run("relay", "r.toml", "--set=job.rounds=1", code=1)
    assert "holds a job" in site.run("relay", "r.toml", "--set=server.state_dir=state", code=1)
    with pytest.raises(fedpress.Error, match="cannot act as a client"):
        fedpress.Client(site.folder / "r.toml", server=root.address).next_task()

    relay = start_relay(site, "first")
    client = fedpress.Client(site.folder / "a.toml", server=relay.address)
    deliver(client)
    assert len(site.round(1)["participants"][0]["certificate"]) == 64
    site.run("revoke", "job.toml", "a")
    wait_for(lambda: "1 revocation" in relay.log())
    with pytest.raises(fedpress.Error, match="revoked"):
        client.next_task()
    site.run("revoke", "job.toml", "r")
    wait_for(lambda: "r is revoked" in fetch(f"{relay.monitor}/readyz")[1])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("aggregation.strategy=median", "every update in one place"),
        ("aggregation.strategy=fedbuff", "many versions"),
        ("privacy.secure_aggregation=true", "whole cohort"),
        ("privacy={clip_norm=1,epsilon=1}", "central noise"),
        ("selection.min_waiting=5", "one server"),
    ],
)
def test_what_cannot_be_split_is_refused(site, setting, message):
    site.write_job(job=RELAYS, server="insecure = true")
    assert message in site.run("serve", "job.toml", "--set", setting, code=1)


def test_a_relay_that_is_started_before_its_roots_joins_soon_after(site):
    root, first, second = start(site, "clients_per_round = 1")
    for server in (root, first, second):
        server.kill()
        server.wait()
    addresses = f"127.0.0.1:{free_port()},{root.address}"
    site.run(
        "enroll", "job.toml", "r", "--relay=localhost", "-o", "early.toml", "--server", addresses
    )
    early = site.start("relay", "early.toml", "--set=server.listen=127.0.0.1:0", *WITH_MONITOR)
    wait_for(lambda: "standing by" in early.log())
    site.serve(f"--set=server.listen={root.address}")
    wait_for(lambda: "listening on" in early.log(), seconds=10)


@both_doors
def test_a_client_that_returns_after_its_relay_has_exited_finds_the_job_finished(site):
    root, relay, _ = start(site, "rounds = 1\nclients_per_round = 1")
    client = join(relay)
    task = client.next_task(timeout=60)
    assert task.submit(task.weights, examples=1).provisional
    wait_for(lambda: task.cancelled)
    for server in (relay, root):
        server.kill()
        server.wait()
    assert client.next_task(timeout=20) is None


def test_discarding_an_update_that_a_relay_has_does_not_count_its_residual_twice(site):
    job = "clients_per_round = 1\n[compression]\ndownload = 'none'\nupload = 'topk:rate=0.5'"
    _, relay, _ = start(site, job, {"w": np.zeros(2048, np.float32)})
    step = np.arange(1, 2049, dtype=np.float32)
    client = join(relay)
    deliver(client, step)
    assert deliver(client).provisional
    assert client.pending.provisional
    client.discard_pending()
    assert client.pending is None
    deliver(client)
    assert np.array_equal(site.model_after(3)["w"], step)


def test_limits_on_participation_hold_at_every_relay(site):
    def is_barred(server, name):
        with join(server, name) as client:
            return client.check_in().task is None

    def run(server, name):
        number = site.status()["round"] + 1
        with join(server, name) as client:
            deliver(client)
            assert names_in(site.round(number)) == [name]

    root, first, second = start(site, "[selection]\nmax_rounds = 2\nmin_separation = 2")
    run(first, "a")
    assert all(is_barred(server, "a") for server in [root, first, second])
    run(root, "b")
    run(second, "a")
    site.run("rollback", "job.toml", "--round", 1)
    run(first, "b")  # The rounds have other numbers now, and its second is not too soon.
    third = start_relay(site, "third")
    for server in [root, first, second, third]:
        assert join(server, "a").next_task(timeout=60) is None
