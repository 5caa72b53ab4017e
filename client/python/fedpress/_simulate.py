"""A whole federation on one machine."""

import contextlib
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from fedpress._arrays import Array
from fedpress._client import Client
from fedpress._errors import Error
from fedpress._local_server import LocalServer, run_program
from fedpress._storage import FilePath, load, save


@dataclass(frozen=True, kw_only=True)
class Simulation:
    weights: dict[str, Array]  # The final model.
    history: list[dict[str, Any]]  # As in `fedpress status --json`.


def simulate(
    model: Mapping[str, Any] | FilePath,
    run_client: Callable[[Client, int], object],
    *,
    clients: int,
    rounds: int | None = None,
    config: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    client_options: Mapping[str, Any] | None = None,
    folder: FilePath | None = None,
) -> Simulation:
    """Runs a real server on loopback, and `run_client(client, index)` on a thread for each client.

    If one of those calls raises, the rest are stopped and the exception is passed on.

    Args:
        model: the first model, as arrays by name or as a safetensors file.
        run_client: a client's loop, just as it would be deployed.
        clients: how many there are. All train in every round, unless `settings` say otherwise.
        rounds, config: `job.rounds` and `job.config`.
        settings: further tables of the job file, such as {"compression": {"upload": "topk"}}.
        client_options: further arguments for each `Client`.
        folder: keeps the job there, so that a later call resumes it. By default nothing is kept.
    """
    if clients < 1:
        raise Error(f"clients: expected 1 or more, got {clients}")
    tables = dict(settings or {})
    share = tables.get("privacy", {}).get("sampling_rate", 1)
    expected = max(1, round(share * clients)) if isinstance(share, float) else clients
    job = {"clients_per_round": expected, **tables.get("job", {})}
    stated = {"rounds": rounds, "config": config}
    job |= {key: value for key, value in stated.items() if value is not None}
    needed = job.get("min_clients", job["clients_per_round"])
    if isinstance(needed, int) and needed > clients:
        raise Error(f"a round needs {needed} clients, and there are {clients}")

    with contextlib.ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory()) if folder is None else folder
        )
        job_file = _write_job(home, model, tables | {"job": job})
        if _status(job_file)["state"] == "finished":
            warnings.warn(f"the job in {home} is finished, so no round will run", stacklevel=2)
        with LocalServer(job_file) as server:
            options = {"server": server.address, "insecure": True, **(client_options or {})}
            width = len(str(clients - 1))
            members = [_join(f"client-{index:0{width}}", **options) for index in range(clients)]
            _run_clients(members, run_client, needed, server, job_file)
            status = _status(job_file)
        run_program("export", job_file, "-o", home / "final.safetensors")
        return Simulation(weights=load(home / "final.safetensors"), history=status["history"])


def _join(name: str, state_dir: FilePath | None = None, **options: Any) -> Client:
    return Client(name=name, state_dir=state_dir and Path(state_dir, name), **options)


def _write_job(home: Path, model: Mapping[str, Any] | FilePath, tables: dict[str, Any]) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    if isinstance(model, str | os.PathLike):
        model_file = Path(model).absolute()
    elif hasattr(model, "state_dict"):
        raise Error("expected a state_dict, or the file that fedpress.torch.save makes of a module")
    else:
        model_file = Path("first.safetensors")
        save(model, home / model_file)
    server = {"listen": "127.0.0.1:0", "monitor": "", **tables.get("server", {}), "insecure": True}
    tables = tables | {"server": server, "job": tables["job"] | {"model": model_file}}
    try:
        text = tomli_w.dumps(_plain(tables))
    except TypeError as error:
        raise Error(f"a job file cannot hold these settings: {error}") from error
    job_file = home / "simulation.toml"
    job_file.write_text(text, encoding="utf-8")
    return job_file


def _plain(value: Any) -> Any:
    """The value in types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _status(job_file: Path) -> dict[str, Any]:
    status: dict[str, Any] = json.loads(run_program("status", job_file, "--json"))
    return status


def _run_clients(
    members: list[Client],
    run_client: Callable[[Client, int], object],
    needed: int,
    server: LocalServer,
    job_file: Path,
) -> None:
    def run(index: int) -> None:
        with members[index] as client:
            run_client(client, index)

    watch = _EndWatch(job_file, needed)
    with futures.ThreadPoolExecutor(len(members), "fedpress-client") as pool:
        try:
            running = {pool.submit(run, index) for index in range(len(members))}
            while True:
                ended, running = futures.wait(running, 0.2, futures.FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if not running and not ended:
                    time.sleep(0.05)
                server.check_running()
                if len(running) < needed and watch.is_finished(len(running)) and not running:
                    return
        finally:
            for client in members:
                client.close()


class _EndWatch:
    """Tells a job that is finished from one that its clients have left."""

    # The server's status lags behind the last receipt by far less.
    _PATIENCE_SECONDS = 2

    def __init__(self, job_file: Path, needed: int) -> None:
        self._job_file = job_file
        self._needed = needed
        self._hopeless_since: float | None = None

    def is_finished(self, running: int) -> bool:
        status = _status(self._job_file)
        if status["state"] == "finished":
            return True
        server = status["server"]
        busy = running - server["waiting_clients"]
        if busy > 0 or server["updates"] >= self._needed or server["evaluating"]:
            self._hopeless_since = None
        elif self._hopeless_since is None:
            self._hopeless_since = time.monotonic()
        elif time.monotonic() - self._hopeless_since > self._PATIENCE_SECONDS:
            raise Error(
                f"round {status['round'] + 1} needs {self._needed} clients, but run_client has "
                f"returned for all but {running}; it should loop over its client's tasks",
                "failed_precondition",
            )
        return False
