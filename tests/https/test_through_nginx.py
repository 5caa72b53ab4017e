"""Training through a stock reverse proxy, and beside gRPC."""

import re
import shutil
import sys
import tomllib

import numpy as np
import pytest
from clients import Crowd
from door import MB, double, noise, same
from etcd import Etcd
from harness import ROOT, free_port, wait_for
from proxy import UP
from submitting import model_of, submit

import fedpress

EXAMPLE = ROOT / "examples/plain_http/without_sdk.py"


def assert_trains_two_rounds(door, client):
    assert double(client).accepted
    assert double(client).accepted
    assert same(door.site.model_after(2)["w"], door.model["w"] * 4)


def test_a_client_without_the_sdk_trains_beside_sdk_clients_of_both_doors(site, open_door, nginx):
    others = {"wide": noise(2 * MB), "bn.running_mean": noise(12), "still": noise(20)}
    door = open_door(
        {"line": np.zeros(2, np.float32), "empty": np.zeros(0, np.float32)} | others,
        job={"rounds": 12, "clients_per_round": 3, "config": {"learning_rate": 0.3}},
        layer=[{"match": "still", "role": "frozen"}],
    )
    nginx.forward(door.url)

    def fit(client):
        for task in client:
            line = task.weights["line"]
            assert task.submit(
                task.weights | {"line": line + 0.5 * ([2, 1] - line)}, examples=2
            ).accepted

    plain = site.start(EXAMPLE, door.enroll("plain", via=nginx), program=sys.executable)
    with Crowd() as crowd:
        clients = [door.client("grpc", door.grpc), door.client("https", nginx)]
        fits = [crowd.start(fit, client) for client in clients]
        assert plain.wait(120) == 0, plain.log()
        for done in fits:
            done.result()
    assert plain.log().splitlines() == [f"round {n}: ACCEPTED" for n in range(1, 13)]
    trained = site.model_after(12)
    assert trained["line"] == pytest.approx([2, 1], abs=1e-2)
    assert all(same(trained[name], values) for name, values in others.items())


def test_the_client_without_the_sdk_finds_the_line_alone(site, open_door):
    job = {"rounds": 20, "config": {"learning_rate": 0.2}}
    door = open_door({"line": np.zeros(2, np.float32)}, job=job)
    site.run(EXAMPLE, door.enroll("plain"), program=sys.executable)
    assert site.model_after(20)["line"] == pytest.approx([2, 1], abs=1e-3)


def test_a_lossless_job_gives_the_same_bits_over_either_door_and_over_both(site, open_door):
    def train(*transports):
        door = open_door(
            {"w": np.random.default_rng(0).normal(size=400_000).astype(np.float32)},
            job={"rounds": 3, "clients_per_round": 3},
            compression={"download": ["zstd"], "upload": ["zstd"]},
        )
        addresses = {"grpc": door.grpc, "https": door.url}
        clients = [door.client(f"c{i}", addresses[name]) for i, name in enumerate(transports)]
        for _ in range(3):
            for i, client in enumerate(clients, 1):
                task = client.next_task(timeout=60)
                assert task.submit({"w": np.sin(task.weights["w"] * i)}, examples=i).accepted
        trained = site.model_after(3)["w"]
        assert not same(trained, door.model["w"])
        door.kill()
        shutil.rmtree(site.folder / "state")
        return trained

    over_grpc = train("grpc", "grpc", "grpc")
    assert same(train("https", "https", "https"), over_grpc)
    assert same(train("https", "grpc", "https"), over_grpc)


@pytest.mark.parametrize("tls", [True, False], ids=["door with TLS", "plain door"])
def test_a_model_far_over_the_cap_on_bodies_trains_through_nginx(open_door, nginx, tls):
    door = open_door({"w": noise(6 * MB)}, https={"tls": tls, "url": nginx.url})
    nginx.forward(door.url)
    assert_trains_two_rounds(door, door.client(via=nginx))
    assert nginx.statuses("SignIn") == [200]
    assert 413 not in nginx.statuses()


def test_the_configuration_in_the_docs_trains(site, make_door, nginx):
    page = (ROOT / "docs/guides/https.md").read_text()
    configuration, job = re.search(r"```nginx\n(.*?)```\s*```toml\n(.*?)```", page, re.S).groups()
    door = make_door({"w": noise(4 * MB)}, https=tomllib.loads(job)["https"] | {"url": nginx.url})
    for there, here in {
        "listen 443": f"listen {nginx.address}",
        tomllib.loads(job)["server"]["https"]: door.address,
        "/var/cache/nginx/fedpress": "cache",
        "/etc/ssl/fl.example.org": "proxy",
    }.items():
        assert there in configuration
        configuration = configuration.replace(there, here)
    nginx.start(http=configuration)
    site.run("enroll", "job.toml", "a", "-o", "a.toml", "--https", "--server-ca", nginx.ca)
    assert_trains_two_rounds(door.serve(), door.client_of(site.folder / "a.toml"))
    assert list((nginx.folder / "cache").iterdir())


@pytest.mark.parametrize("tls", [True, False], ids=["proxy with TLS", "plain proxy"])
def test_an_insecure_job_trains_through_nginx_with_a_name_beyond_ascii(open_door, nginx, tls):
    door = open_door({"w": noise(3 * MB)}, server={"insecure": True})
    nginx.forward(door.url, tls=tls)
    name = "Zoë's 100% phone"
    assert_trains_two_rounds(door, door.client(name, nginx if tls else f"http://{nginx.address}"))
    assert [who["name"] for who in door.site.round(1)["participants"]] == [name]


def test_the_url_may_have_a_path_that_the_proxy_strips(open_door, nginx):
    nginx.url += "/apps/fl"
    door = open_door({"w": noise(3 * MB)}, https={"url": nginx.url})
    nginx.forward(f"{door.url}/", path="/apps/fl/")
    assert_trains_two_rounds(door, door.client(via=nginx))


def test_a_secure_round_passes_nginx_and_has_clients_of_both_doors(site, open_door, nginx):
    door = open_door(
        {"w": np.zeros(MB, np.float32)},
        job={"clients_per_round": 3},
        privacy={"secure_aggregation": True, "bits": 16},
    )
    nginx.forward(door.url)
    clients = [door.client("a", nginx), door.client("b", nginx), door.client("c", door.grpc)]
    with Crowd() as crowd:
        crowd.run_round(clients, [1, 2, 6])
    np.testing.assert_allclose(site.model_after(1)["w"], 3, atol=0.01)
    assert 200 in nginx.statuses("Federation/Secure")


def test_the_sdk_sends_less_after_a_413_and_remembers_it(open_door, nginx):
    door = open_door({"w": noise(6 * MB)})
    nginx.forward(door.url, "client_max_body_size 300k;")
    assert_trains_two_rounds(door, door.client(via=nginx))
    assert 1 <= nginx.statuses().count(413) <= 2


def test_a_cap_under_one_chunk_is_named_and_costs_no_update(open_door, nginx):
    door = open_door({"w": noise(MB)})
    nginx.forward(door.url, "client_max_body_size 100k;")
    client = door.client(via=nginx, give_up_after=0.2)
    with pytest.raises(fedpress.Error, match=r"a proxy refuses a body of \d+ bytes") as failure:
        double(client)
    assert failure.value.code == "unavailable"
    assert client.pending.round == 1


def test_a_task_outlives_a_restart_behind_nginx(open_door, nginx):
    door = open_door({"w": noise(3 * MB)})
    nginx.forward(door.url)
    client = door.client(via=nginx)
    task = client.next_task(timeout=60)
    trained = {"w": task.weights["w"] * 2}
    door.kill()
    with Crowd() as crowd:
        receipt = crowd.start(lambda _: task.submit(trained, examples=1, timeout=60), client)
        wait_for(lambda: 502 in nginx.statuses("OpenUpload"))
        door.serve()
        assert receipt.result().accepted
    assert same(door.site.model_after(1)["w"], trained["w"])


def test_an_upload_goes_on_at_the_standby_that_nginx_lists_beside_the_leader(
    site, open_door, nginx
):
    etcd = Etcd(site)
    door = open_door({"w": noise(8 * MB)}, cluster={"etcd": etcd.addresses, "lease": "2s"})
    standby = f"127.0.0.1:{free_port()}"
    ports = ["--set", f"server.https={standby}", "--set", "server.listen=127.0.0.1:0"]
    site.start("serve", "job.toml", *ports)
    link = door.meter()
    link.hold = lambda direction: direction == UP and link.moved[UP] > 4 * MB
    servers = f"server {link.address} max_fails=0; server {standby} max_fails=0 backup;"
    nginx.forward("https://servers", http=f"upstream servers {{ {servers} }}")
    with Crowd() as crowd:
        client = door.client(via=nginx)
        receipt = crowd.start(double, client)
        wait_for(lambda: link.hold(UP))
        door.kill()
        link.cut()
        link.hold = lambda direction: False
        assert receipt.result().accepted
        assert double(client).accepted
    assert same(site.model_after(2)["w"], door.model["w"] * 4)


def test_a_job_is_submitted_and_exported_within_the_proxys_limit_on_bodies(site, open_door, nginx):
    door = open_door(tls={"admins": ["admin", "ops"]})
    nginx.forward(door.url)
    admin = door.enroll("ops", "--admin", via=nginx)
    model = {"w": noise(3 * MB)}
    submit(site, "large", model=model, admin=admin)
    assert same(model_of(site, "large", 0, admin)["w"], model["w"])
    assert 413 not in nginx.statuses()
