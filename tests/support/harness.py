"""Runs the real programs, each test in a folder of its own."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict, deque
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEDPRESS_BUILD_DIR", ROOT / "build"))
PYTHON_PACKAGE = ROOT / "build/python"  # A build with sanitizers has none of its own.
PYTHON_ENVIRONMENT = os.environ | {"PYTHONPATH": str(PYTHON_PACKAGE)}
SERVERS = ROOT / "build/servers/usr/bin"
WITH_MONITOR = ["--set", "server.monitor=127.0.0.1:0"]
ANY_PORT = "127.0.0.1:0"

# With these a test runs twice, and the second time its site's clients dial the HTTPS door.
both_doors = pytest.mark.parametrize("door", ["grpc", "https"])
both_doors_slow = pytest.mark.parametrize(
    "door", ["grpc", pytest.param("https", marks=pytest.mark.slow_https)]
)


def wait_for(condition, seconds=60):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while True:
        # A glob raises this if the server removes a folder while it is being listed.
        with contextlib.suppress(FileNotFoundError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def fetch(url, **headers):
    """Returns the status, or 0 if nothing answers, and the body."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url, headers=headers), timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def scrape(monitor):
    """Each series' value, by its name and labels as they are printed."""
    lines = fetch(f"{monitor}/metrics")[1].splitlines()
    pairs = [line.rsplit(" ", 1) for line in lines if line.startswith("fedpress_")]
    return {name: float(value) for name, value in pairs}


def ask_prometheus(url, query):
    status, body = fetch(f"{url}/api/v1/query?query={urllib.parse.quote(query)}")
    results = json.loads(body)["data"]["result"] if status == 200 else []
    return float(results[0]["value"][1]) if results else None


_reservations = deque(maxlen=200)


def free_port():
    """A port that nothing but a server which asks for it by number can take, for the next while.

    A socket that is bound and does not listen keeps the kernel from giving the port to another
    test, and refuses connections. A server may still bind it with SO_REUSEADDR, as all do.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reservations.append(holder)
    return holder.getsockname()[1]


class Site:
    """A working folder, and the processes started in it."""

    def __init__(self, folder, door="grpc"):
        """Every server's `address` is that of `door`. Relays and admins need its `grpc_address`."""
        self.folder = folder
        self.door = door
        self._https_ports = defaultdict(free_port)
        self.program = "fedpress"
        self.processes = []

    def run(self, *arguments, program=None, code=0, env=None):
        """Returns standard output or, for an expected failure, standard error."""
        done = subprocess.run(
            [BUILD / (program or self.program), *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | (env or {}),
        )
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    def start(self, *arguments, program=None, env=None):
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            command = [BUILD / (program or self.program), *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=self.folder, stdout=output, stderr=output, env=env
            )
        process.log = log.read_text
        self.processes.append(process)
        return process

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def _doors(self, listen):
        """The keys of [server] that open the doors. A fixed gRPC port has a fixed HTTPS port."""
        if self.door == "grpc":
            return {"listen": listen}
        host, port = listen.rsplit(":", 1)
        return {"listen": listen, "https": f"{host}:{int(port) and self._https_ports[port]}"}

    def listen_flags(self, listen=ANY_PORT):
        return [f"--set=server.{key}={value}" for key, value in self._doors(listen).items()]

    def plain_address(self, listen):
        """What clients dial for a server without TLS that has, or will have, this fixed port."""
        return listen if self.door == "grpc" else f"http://{self._doors(listen)['https']}"

    def write_job(self, model="model.safetensors", job="", server="", listen=ANY_PORT):
        doors = "".join(f"{key} = '{value}'\n" for key, value in self._doors(listen).items())
        (self.folder / "job.toml").write_text(
            f"[server]\n{doors}monitor = ''\n{server}\n"
            f"[job]\nmodel = {json.dumps(model, ensure_ascii=False)}\n{job}\n"
        )

    def serve(self, *flags, env=None):
        return self.listening(self.start("serve", "job.toml", *flags, env=env))

    def listening(self, server):
        """Returns the server or relay once it listens."""

        def listening():
            exited = server.poll() is not None
            found = re.search(r"listening on (\S+)", server.log())
            assert found or not exited, server.log()
            return found

        server.address = server.grpc_address = wait_for(listening)[1]
        if self.door == "https":
            server.address = re.search(r"the HTTPS door is at (\S+)", server.log())[1]
        if monitor := re.search(r"(http://\S+?)/", server.log()):
            server.monitor = monitor[1]
        return server

    def start_relay(self, credentials, *flags, listen=ANY_PORT):
        own = [*self.listen_flags(listen), "--set=server.monitor="]
        return self.listening(self.start("relay", credentials, *own, *flags))

    def serve_plainly(self, model, job="", server="", env=None, flags=()):
        """Starts a job without TLS, whose rounds have one client unless `job` says otherwise."""
        if model is not None:
            save_file(model, self.folder / "model.safetensors")
        clients = "" if "clients_per_round" in job else "clients_per_round = 1\n"
        listen = f"127.0.0.1:{free_port()}"  # So that a restart has the same port.
        self.write_job(job=clients + job, server=f"insecure = true\n{server}", listen=listen)
        return self.serve(*flags, env=env)

    def edit_job(self, old, new):
        job = self.folder / "job.toml"
        assert old in job.read_text()
        job.write_text(job.read_text().replace(old, new))

    def round(self, number):
        """The round's record, once it is committed."""
        wait_for(lambda: self.status()["round"] >= number)
        return json.loads(self.run("status", "job.toml", "--json", "--round", number))

    def waiting_for(self):
        return self.status().get("server", {}).get("waiting_for", "")

    def model_after(self, number, *flags):
        wait_for(lambda: self.status()["round"] >= number)
        return self.export("--round", number, *flags)

    def export(self, *flags):
        self.run("export", "job.toml", "-o", "export.safetensors", *flags)
        return load_file(self.folder / "export.safetensors")

    def status(self):
        return json.loads(self.run("status", "job.toml", "--json"))


needs_examples = pytest.mark.skipif(
    not (BUILD / "fashion_client").exists(), reason="this build has no examples"
)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def train_together(site, clients, env=None, tables=""):
    """All share every round, over TLS, and find the line y = 2x + 1. Each is a command."""
    save_file({"line": np.zeros(2, np.float32)}, site.folder / "line.safetensors")
    site.run("init", ".", "--model", "line.safetensors")
    job = f"rounds = 40\nclients_per_round = {len(clients)}\nconfig.learning_rate = 0.2"
    site.write_job("line.safetensors", f"{job}\n{tables}")
    server = site.serve("--exit-when-done")
    running = []
    for number, client in enumerate(clients):
        site.run("enroll", "job.toml", number, "-o", number, "--server", server.address)
        program, *arguments = client if isinstance(client, list) else [client]
        running.append(site.start(*arguments, number, program=program, env=env))
    for process in [*running, server]:
        assert process.wait(120) == 0, process.log()
    site.run("export", "job.toml", "-o", "out")
    assert load_file(site.folder / "out")["line"] == pytest.approx([2, 1], abs=1e-3)


without_sanitizers = pytest.mark.skipif(
    BUILD.name != "build", reason="sanitizers change memory use"
)
