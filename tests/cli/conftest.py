"""Runs the real programs, each test in a folder of its own."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEDPRESS_BUILD_DIR", ROOT / "build"))


def wait_for(condition):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


class Site:
    """A working folder, and the processes started in it."""

    def __init__(self, folder):
        self.folder = folder
        self.program = "fedpress"
        self.processes = []

    def run(self, *arguments, program=None, code=0):
        """Returns standard output or, for an expected failure, standard error."""
        done = subprocess.run(
            [BUILD / (program or self.program), *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    def start(self, *arguments, program=None):
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            command = [BUILD / (program or self.program), *map(str, arguments)]
            process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        process.log = log.read_text
        self.processes.append(process)
        return process

    def write_job(self, model="model.safetensors", job="", server="", listen="127.0.0.1:0"):
        (self.folder / "job.toml").write_text(
            f"[server]\nlisten = '{listen}'\nmonitor = ''\n{server}\n"
            f"[job]\nmodel = {json.dumps(model, ensure_ascii=False)}\n{job}\n"
        )

    def serve(self, *flags):
        """Starts the server, and returns it once it listens."""
        server = self.start("serve", "job.toml", *flags)

        def listening():
            exited = server.poll() is not None
            found = re.search(r"listening on (\S+)", server.log())
            assert found or not exited, server.log()
            return found

        server.address = wait_for(listening)[1]
        return server

    def status(self):
        return json.loads(self.run("status", "job.toml", "--json"))


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "Büro 1"
    folder.mkdir()
    save_file({"w": np.ones((40, 50), np.float32)}, folder / "model.safetensors")
    site = Site(folder)
    yield site
    for process in site.processes:
        process.kill()
        process.wait()


needs_examples = pytest.mark.skipif(
    not (BUILD / "fashion_client").exists(), reason="this build has no examples"
)
