"""A job on loopback, in a folder of its own, for benchmarks."""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import psutil
from meter import await_line, check_alive


class LocalJob:
    """Ends the processes that it started when it is left."""

    def __init__(self, build: Path) -> None:
        self.build = build.resolve()
        self._home = tempfile.TemporaryDirectory()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.folder = Path(self._home.name)
        self.log = self.folder / "server.log"
        self.address = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end_processes()
        self._home.cleanup()

    def end_processes(self) -> None:
        """With those that they have started in turn."""
        while self._processes:
            process = self._processes.pop()  # Clients first, lest they complain.
            is_running = process.poll() is None
            children = psutil.Process(process.pid).children(recursive=True) if is_running else []
            process.kill()
            process.wait()
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()

    def check_alive(self) -> None:
        check_alive(self._processes, self.log)

    def call(self, program: str, *arguments: object) -> str:
        command = [str(self.build / program), *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def start(self, program: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
        command = [str(self.build / program), *map(str, arguments)]
        self._processes.append(subprocess.Popen(command, cwd=self.folder, **options))
        return self._processes[-1]

    def make_certificates(self) -> None:
        """Into the folder tls. It needs first.safetensors, and writes a job.toml too."""
        self.call("fedpress", "init", ".", "--model", "first.safetensors")

    def serve(self, settings: str, server: str = "keep_checkpoints = 0") -> subprocess.Popen[bytes]:
        """Serves first.safetensors. The arguments continue the [job] and [server] tables."""
        self.make_certificates()
        (self.folder / "job.toml").write_text(
            f'[server]\nlisten = "127.0.0.1:0"\nmonitor = ""\n{server}\n'
            f'[job]\nmodel = "first.safetensors"\n{settings}\n'
        )
        with self.log.open("w") as output:
            process = self.start("fedpress", "serve", "job.toml", stderr=output)
        self.address = await_line(self.log, r"listening on (\S+) ", [process])[1]
        return process

    def door_url(self) -> str:
        """Of a job that is served with server.https."""
        return str(re.findall(r"the HTTPS door is at (\S+)", self.log.read_text())[0])

    def enroll(self, name: str, address: str | None = None) -> str:
        """Returns the credentials' file."""
        address = address or self.address
        self.call("fedpress", "enroll", "job.toml", name, "-o", name, "--server", address)
        return name

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.call("fedpress", "status", "job.toml", "--json")))

    def history(self) -> list[dict[str, Any]]:
        return list(self.status()["history"])

    def export(self, number: int) -> str:
        """Returns the file of the model after that round."""
        self.call("fedpress", "export", "job.toml", "--round", number, "-o", "export.safetensors")
        return "export.safetensors"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def await_all(clients: list[subprocess.Popen[bytes]]) -> None:
    while None in (codes := {client.poll() for client in clients}) and codes <= {None, 0}:
        time.sleep(0.05)
    if codes != {0}:
        raise RuntimeError("a client has failed")
