import json
import os
import time

import numpy as np
import pytest
from containers import Compose, build_debian_image, build_images, inspect
from harness import BUILD, call, fetch, scrape, wait_for
from safetensors.numpy import load_file, save_file

# The time to build the images does not count.
pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900, func_only=True)]
CLIENTS = 200
ROUNDS = 14
ROOTS = ["root-a", "root-b"]


@pytest.fixture(scope="module")
def variables():
    build_images()
    ports = {"DASHBOARD_A_PORT": "", "DASHBOARD_B_PORT": ""}
    return ports | {"ETCD_IMAGE": build_debian_image("etcd-server")}


def test_the_demo_trains_in_the_charts_shape(variables):
    with Compose("docker/cluster.yaml", ROUNDS="3", **variables) as compose:
        compose("up", "--detach")
        for site in range(10):
            assert call("docker", "wait", compose.container(f"site-{site}"), timeout=300) == "0\n"
        command = ["docker", "exec", compose.container("root-b"), "fedpress"]
        record = json.loads(call(*command, "status", "job.toml", "--json", "--round=3"))
        assert [client["relay"] for client in record["participants"]] == ["relay"] * 10
        assert record["evaluation"]["metrics"]["accuracy"] > 0.7
        call(*command, "pause", "job.toml")


def prepare_job(site):
    """Returns the model that a single server gets from the same clients."""
    start = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    save_file({"w": start}, site.folder / "model.safetensors")
    site.run("init", ".", "--model=model.safetensors", *(f"--host={root}" for root in ROOTS))
    job = f"rounds = {ROUNDS}\nclients_per_round = {CLIENTS}\n[tls]\nrelays = ['relay']"
    job += "\n[compression]\ndownload = 'none'\nupload = 'none'"
    site.write_job(job=job, server="address = ['root-a:7878', 'root-b:7878']")
    site.run("enroll", "job.toml", *range(CLIENTS), "-o", "clients")
    site.run(
        "enroll", "job.toml", "relay", "--relay=relay-a", "--relay=relay-b", "-o", "relay.toml"
    )

    single = "--set=server.state_dir=single"
    site.run("clients", "--server", site.serve(single).address, program="load_client")
    site.run("export", "job.toml", single, "-o", "single.safetensors")
    return load_file(site.folder / "single.safetensors")["w"]


def write_overrides(site):
    """The job is the test's own, and its clients are load_client's."""
    (site.folder / "state").mkdir()
    user = f"{os.getuid()}:{os.getgid()}"
    job, state = f"{site.folder}:/job:ro", f"{site.folder}/state:/state"
    services = {root: {"user": user, "volumes": [job, state], "restart": "no"} for root in ROOTS}
    services |= {f"relay-{x}": {"user": user, "volumes": [job], "restart": "no"} for x in "ab"}
    orders = ["relay-a:7878,relay-b:7878", "relay-b:7878,relay-a:7878"]
    services["load"] = {
        "image": "${EXAMPLE_IMAGE}",  # The server's has no libcurl.
        "user": user,
        "volumes": [job, f"{BUILD}/load_client:/load_client:ro"],
        "entrypoint": ["/load_client", "clients", "--pause-ms=2500", "--server", *orders],
    }
    (site.folder / "test.json").write_text(json.dumps({"services": services}))
    return site.folder / "test.json"


def test_200_clients_get_the_single_servers_model_through_every_fault(site, variables):
    expected = prepare_job(site)
    flags = ["--file", write_overrides(site)]
    with Compose("docker/cluster.yaml", *flags, ROUNDS=str(ROUNDS), **variables) as compose:
        services = ["etcd", *ROOTS, "relay-a", "relay-b", "load"]
        compose("up", "--detach", "--no-deps", *services)
        ids = {service: compose.container(service) for service in services}
        network = f"{compose.project}_default"

        def monitor(service):
            address = inspect(ids[service])["NetworkSettings"]["Networks"][network]["IPAddress"]
            return f"http://{address}:7879"

        def leader_in_mid_round():
            """Once a further round is committed, and the next has some of its updates."""
            site.round(site.status()["round"] + 1)
            [leader] = [root for root in ROOTS if fetch(f"{monitor(root)}/readyz")[0] == 200]
            url = monitor(leader)
            wait_for(lambda: 0 < scrape(url)["fedpress_round_updates"] < CLIENTS)
            return leader

        for name, harm, mend in [
            ("killed", ["kill"], lambda _: ["start"]),
            ("paused", ["pause"], lambda _: ["unpause"]),
            (
                "cut off",
                ["network", "disconnect", network],
                lambda root: ["network", "connect", f"--alias={root}", network],
            ),
        ]:
            leader = leader_in_mid_round()
            [other] = [monitor(root) for root in ROOTS if root != leader]
            began = time.monotonic()
            call("docker", *harm, ids[leader])
            wait_for(lambda other=other: fetch(f"{other}/readyz")[0] == 200, seconds=15)
            print(f"the leader was {name}, and the next served in {time.monotonic() - began:.1f} s")
            site.round(site.status()["round"] + 1)
            call("docker", *mend(leader), ids[leader])
            wait_for(lambda root=leader: "the leader is" in fetch(f"{monitor(root)}/readyz")[1])

        leader_in_mid_round()
        call("docker", "kill", ids["relay-a"])

        leader = leader_in_mid_round()
        call("docker", "kill", ids["etcd"])
        wait_for(lambda: fetch(f"{monitor(leader)}/readyz")[0] == 503)
        stopped_at = site.status()["round"]
        time.sleep(6)  # More than a round takes.
        assert site.status()["round"] == stopped_at < ROUNDS
        call("docker", "start", ids["etcd"])

        assert call("docker", "wait", ids["load"], timeout=300) == "0\n"
        for number in range(1, ROUNDS + 1):
            names = [client["name"] for client in site.round(number)["participants"]]
            assert names == sorted(map(str, range(CLIENTS)))
        gap = np.abs(site.model_after(ROUNDS)["w"] - expected)
        print(f"the largest difference from the single server's model is {gap.max():.2g}")
        # One update of the smallest step and weight, lost or doubled, would move all by 1e-5.
        assert np.all(gap <= 2 * np.spacing(np.maximum(np.abs(expected), np.float32(0.25))))
