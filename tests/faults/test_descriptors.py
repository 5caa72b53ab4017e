"""A process that has run out of file descriptors gets an error, and is not aborted."""

import resource
import subprocess
import sys

from harness import BUILD, PYTHON_ENVIRONMENT, without_sanitizers

APP = """
import contextlib, os, resource, sys
import fedpress

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
held = []

def hold_all():
    with contextlib.suppress(OSError):
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))

hold_all()
while True:
    try:
        client = fedpress.Client(server=sys.argv[1], name="a", insecure=True)
        break
    except fedpress.Error as error:
        assert "Too many open files" in str(error)
        os.close(held.pop())
task = client.next_task(timeout=60)
weights = task.weights
hold_all()
assert task.submit(weights, examples=1, timeout=60).accepted
"""


def test_an_app_is_told_of_the_lack_and_can_deliver_with_none_to_spare(site):
    """Not over HTTPS, where an upload may have to open a connection beside that of the lease."""
    server = site.serve_plainly(None)
    command = [sys.executable, "-c", APP, server.address]
    done = subprocess.run(command, env=PYTHON_ENVIRONMENT, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr


@without_sanitizers
def test_an_admins_command_names_the_lack(site):
    site.serve_plainly(None)
    done = subprocess.run(
        [BUILD / "fedpress", "pause", "job.toml"],
        cwd=site.folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (6, 6)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, "Too many open files" in done.stderr) == (1, True), done.stderr
