"""A whole federation on one machine."""

import contextlib
import logging
import operator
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
from fedpress._local_server import LocalServer, read_status, run_program
from fedpress._simulated_client import SimulatedClient
from fedpress._stall_watch import StallWatch
from fedpress._storage import FilePath, load, save

_log = logging.getLogger("fedpress")

_PARTING_SECONDS = 5.0
_NO_WAIT = "100ms"  # The shortest timeout that a job may have.


@dataclass(frozen=True, kw_only=True)
class Simulation:
    weights: dict[str, Array]  # The final model. Its local tensors are the first model's.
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

    If one of those calls raises, the rest are stopped and the exception is passed on. A job that
    cannot go on, as when its clients have left or its aggregation command keeps failing, raises
    `Error`.

    Args:
        model: the first model, as arrays by name or as a safetensors file.
        run_client: a client's loop, just as it would be deployed.
        clients: how many there are. All train in every round, unless `settings` say otherwise.
        rounds, config: `job.rounds` and `job.config`.
        settings: further tables of the job file, such as {"compression": {"upload": "topk"}}.
        client_options: further arguments for each `Client`.
        folder: keeps the job there, so that a later call resumes it. By default nothing is kept.
    """
    clients = operator.index(clients)
    if clients < 1:
        raise Error(f"clients: expected 1 or more, got {clients}")
    tables = dict(_plain(settings or {}))
    for name, table in tables.items():
        if name != "layer" and not isinstance(table, dict):
            raise Error(f"settings: expected tables of the job file, got {name!r}: {table!r:.80}")
    share = tables.get("privacy", {}).get("sampling_rate", 1)
    expected = max(1, round(share * clients)) if isinstance(share, float) else clients
    job = {"clients_per_round": expected, **tables.get("job", {})}
    stated = {"rounds": rounds, "config": config}
    job |= {key: value for key, value in stated.items() if value is not None}
    needed = job.get("min_clients", job["clients_per_round"])
    if isinstance(needed, int) and needed > clients:
        raise Error(f"a round needs {needed} clients, and there are {clients}")
    if "sampling_rate" in tables.get("privacy", {}):
        needed = 1  # A sampled round closes with whoever was drawn.
    options = dict(client_options or {})
    kinds = options.get("kinds", "train")
    options["kinds"] = kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    tables |= _without_waits_for_nobody(tables, clients, "evaluate" in kinds)
    # Pacing goes by the clock, so it would make a large simulation slow and not repeatable.
    tables["selection"] = {"max_waiting": clients, **tables.get("selection", {})}

    with contextlib.ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory()) if folder is None else folder
        )
        job_file = _write_job(home, model, tables | {"job": job})
        if read_status(job_file)["state"] == "finished":
            warnings.warn(f"the job in {home} is finished, so no round will run", stacklevel=2)
        with LocalServer(job_file) as server:
            options = {"server": server.address, "insecure": True, **options}
            width = len(str(clients - 1))
            members = [SimulatedClient(f"client-{i:0{width}}", **options) for i in range(clients)]
            watch = StallWatch(server, members, needed, "train" in kinds)
            _run_clients(members, run_client, watch)
        if watch.evaluators_have_left:
            # The server resumes with the reports that it has, and waits for no others.
            with LocalServer(job_file, f"--set=evaluation.timeout={_NO_WAIT}") as server:
                _run_clients([], run_client, StallWatch(server, [], needed, trains=True))
        status = read_status(job_file)
        run_program("export", job_file, "-o", home / "final.safetensors")
        return Simulation(weights=load(home / "final.safetensors"), history=status["history"])


def _without_waits_for_nobody(
    tables: dict[str, Any], clients: int, evaluates: bool
) -> dict[str, Any]:
    """New tables for those that would sit out a timeout to no end. The result stays the same."""
    changed = {}
    for table, key in [("selection", "min_waiting"), ("evaluation", "clients")]:
        wanted = tables.get(table, {}).get(key)
        if isinstance(wanted, int) and wanted > clients:
            _log.warning("%s.%s is %d, and there are only %d clients", table, key, wanted, clients)
            changed[table] = {**tables[table], key: clients}
    if "clients" in tables.get("evaluation", {}) and not evaluates:
        _log.warning(
            "evaluation.clients is set, but no client will evaluate; for that, pass "
            'client_options={"kinds": ["train", "evaluate"]}'
        )
        changed["evaluation"] = {**tables["evaluation"], "timeout": _NO_WAIT}
    return changed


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


def _run_clients(
    members: list[SimulatedClient], run_client: Callable[[Client, int], object], watch: StallWatch
) -> None:
    """Returns once they have all ended, and the server has no more to do by itself."""
    running = set()
    try:
        for index, member in enumerate(members):
            member.start(run_client, index)
            running.add(member.outcome)
        while running or not (watch.is_finished or watch.evaluators_have_left):
            ended, running = futures.wait(running, 0.2, futures.FIRST_EXCEPTION)
            for future in ended:
                future.result()
            if not running and not ended:
                time.sleep(0.05)
            watch.look()
    finally:
        for member in members:
            member.close()
        # They end at their next call, but one may be waiting for another that has failed.
        if stuck := futures.wait(running, _PARTING_SECONDS).not_done:
            names = ", ".join(member.name for member in members if member.outcome in stuck)
            _log.warning("the simulation has ended, but run_client still runs for %s", names)
