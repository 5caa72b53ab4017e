"""The .deb's unit under a real systemd, with the commands of docs/guides/deployment.md."""

import json
import subprocess

import numpy as np
import pytest
from containers import IMAGES, build_image, build_images
from harness import call, wait_for
from safetensors.numpy import save_file

pytestmark = [pytest.mark.docker, pytest.mark.thorough, pytest.mark.timeout(900, func_only=True)]
FOLDER = "/var/lib/fedpress/mine"
JOB = f"{FOLDER}/job.toml"
# systemd needs to mount, and to write to the container's own control groups.
BOOT = """
for group in $(findmnt -n -l -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,rw $group; done
exec /lib/systemd/systemd
"""


@pytest.fixture(scope="module")
def image():
    build_images()
    install = "apt-get update && apt-get install -y --no-install-recommends systemd dbus procps"
    recipe = f"FROM {IMAGES['EXAMPLE_IMAGE']}\nUSER root\nRUN {install}\nRUN userdel fedpress"
    build_image("fedpress-test-systemd", "-", input=recipe)
    return "fedpress-test-systemd"


@pytest.fixture
def machine(image, tmp_path):
    """Runs a shell command as root in a booted container without a network."""
    save_file({"w": np.zeros(4, np.float32)}, tmp_path / "model.safetensors")
    flags = ["--detach", "--network=none", "--cap-add=SYS_ADMIN", "--cgroupns=private"]
    flags += ["--tmpfs=/run", "--tmpfs=/run/lock", "--env=container=docker", "--entrypoint=sh"]
    name = call("docker", "run", *flags, image, "-c", BOOT).strip()

    def run(command):
        return call("docker", "exec", name, "env", "-i", "sh", "-lc", command).strip()

    try:
        call("docker", "cp", tmp_path / "model.safetensors", f"{name}:/root")
        wait_for(lambda: run("systemctl is-system-running || :") in ("running", "degraded"))
        yield run
    finally:
        subprocess.run(["docker", "exec", name, "journalctl", "-n40", "-u", "fedpress@mine"])
        call("docker", "rm", "--force", "--volumes", name)


def test_the_unit_starts_reloads_restarts_and_stops_a_confined_server(machine):
    def show(key):
        return machine(f"systemctl show --value -p {key} fedpress@mine")

    def jobs():
        listed = json.loads(machine(f"fedpress jobs {JOB} --json || echo []"))
        return {job["name"]: job["rounds"] for job in listed}

    machine(f"install -D /root/model.safetensors {FOLDER}/model.safetensors")
    machine(f"fedpress init {FOLDER} --model {FOLDER}/model.safetensors --host fl.example.org")
    machine("systemctl enable --now fedpress@mine")
    wait_for(lambda: jobs() == {"mine": 20})
    first = show("MainPID")
    assert int(machine(f"ps -o uid= -p {first}")) > 60_000
    assert machine(f"findmnt --task {first} -n -o VFS-OPTIONS /").startswith("ro,")
    assert (show("KillMode"), show("OOMPolicy")) == ("mixed", "continue")

    machine(f"sed -i 's/^#* *rounds = .*/rounds = 30/' {JOB} && systemctl reload fedpress@mine")
    wait_for(lambda: jobs() == {"mine": 30})
    assert show("MainPID") == first
    machine('printf \'[job]\\nname = "side"\\nmodel = "model.safetensors"\' >/root/side.toml')
    machine(f"fedpress submit /root/side.toml --credentials {JOB}")

    # What root writes there must not get in the way of the server's own user.
    machine(f"fedpress revoke {JOB} someone && fedpress renew {JOB}")
    machine(f"fedpress backup {JOB} -o /root/copy && fedpress pause {JOB} --job side")
    actions = [json.loads(line) for line in machine(f"cat {FOLDER}/state/host/audit*").split("\n")]
    assert [entry["action"] for entry in actions[-4:]] == ["revoke", "renew", "backup", "pause"]

    machine(f"kill -KILL {first}")
    wait_for(lambda: show("MainPID") not in (first, "0") and jobs() == {"mine": 30, "side": 20})
    machine("systemctl stop fedpress@mine")
    assert (show("Result"), show("ExecMainStatus")) == ("success", "0")
    assert "reloaded: restarted job mine" in machine("journalctl -u fedpress@mine")
    assert "FedpressNoLeader" in machine("cat /usr/share/fedpress/alerts.yaml")
