import json
import re

import pytest
from containers import IMAGES, Compose, build_debian_image, build_images, inspect
from harness import ask_prometheus, call, fetch, free_port, scrape, wait_for

# The time to build the images does not count.
pytestmark = [pytest.mark.docker, pytest.mark.timeout(900, func_only=True)]
ROUNDS = 6


@pytest.fixture(scope="module", autouse=True)
def images():
    build_images()


def test_the_server_image_is_small_and_has_no_compiler_and_no_root():
    image = IMAGES["SERVER_IMAGE"]
    size = inspect(image)["Size"]
    print(f"the server image has {size / 1e6:.0f} MB")
    assert size < 150e6
    script = "id -u; for tool in cc gcc g++ clang ld make cmake; do command -v $tool || :; done"
    shown = call("docker", "run", "--rm", "--network=none", "--entrypoint=sh", image, "-c", script)
    assert shown.split() == ["10001"]


def test_only_the_example_image_has_the_sdk_and_libcurl():
    def libraries(image):
        command = ["docker", "run", "--rm", "--network=none", "--entrypoint=/sbin/ldconfig"]
        return set(re.findall(r"libcurl|libfedpress-client", call(*command, IMAGES[image], "-p")))

    assert libraries("SERVER_IMAGE") == set()
    assert libraries("EXAMPLE_IMAGE") == {"libcurl", "libfedpress-client"}


def count_peers(container, port):
    """How many hosts have a connection to that port."""
    table = call("docker", "exec", container, "sh", "-c", "cat /proc/net/tcp*")
    return len(set(re.findall(rf":{port:04X} (\w+):\w+ 01 ", table)))  # 01 is "established".


def test_the_demo_finishes_through_both_doors_though_its_server_is_killed_mid_round():
    monitor_port, prometheus_port = free_port(), free_port()
    monitor, prometheus = f"http://127.0.0.1:{monitor_port}", f"http://127.0.0.1:{prometheus_port}"
    with Compose(
        "docker/compose.yaml",
        "--profile=prometheus",
        ROUNDS=str(ROUNDS),
        DASHBOARD_PORT=str(monitor_port),
        PROMETHEUS_PORT=str(prometheus_port),
        PROMETHEUS_IMAGE=build_debian_image("prometheus", 'ENTRYPOINT ["prometheus"]'),
    ) as compose:
        compose("up", "--detach", "--no-build")
        server = compose.container("server")

        def admin(*arguments):
            return call("docker", "exec", server, "fedpress", *arguments)

        # With one client held, the round stays open with the others' updates.
        wait_for(lambda: scrape(monitor).get("fedpress_round", 0) >= 1, 180)
        call("docker", "pause", compose.container("site-3"))
        wait_for(lambda: scrape(monitor)["fedpress_round_updates"] == 9, 180)
        wait_for(lambda: (count_peers(server, 7878), count_peers(server, 8443)) == (5, 5))
        call("docker", "kill", server)
        call("docker", "start", server)
        wait_for(lambda: scrape(monitor).get("fedpress_round_updates") == 9)
        call("docker", "unpause", compose.container("site-3"))

        for site in range(10):
            assert call("docker", "wait", compose.container(f"site-{site}"), timeout=300) == "0\n"
        status = json.loads(admin("status", "job.toml", "--json"))
        assert status["state"] == "finished"
        assert [entry["clients"] for entry in status["history"]] == [10] * ROUNDS
        assert status["history"][-1]["evaluation"]["metrics"]["accuracy"] > 0.7
        assert "with mutual TLS" in compose("logs", "server")

        assert "<title>fedpress" in fetch(monitor)[1]
        wait_for(lambda: ask_prometheus(prometheus, "fedpress_round") == ROUNDS)
        wait_for(lambda: inspect(server)["State"]["Health"]["Status"] == "healthy")
        assert inspect(server)["HostConfig"]["ReadonlyRootfs"]
        assert "to round 2" in admin("rollback", "job.toml", "--round=2")
        call("docker", "stop", server)
        assert inspect(server)["State"]["ExitCode"] == 0
