"""A whole federation, with the real server and real clients."""

import contextlib
import operator
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from fedpress._client import Client
from fedpress._errand import Train
from fedpress._errors import Error
from fedpress._hooks import Aggregate, Evaluate, Hooks, OnRound
from fedpress._local_server import read_status
from fedpress._on_threads import run_on_threads
from fedpress._on_workers import Crew, run_on_workers
from fedpress._progress_bar import ProgressBar
from fedpress._results import Simulation, read_result
from fedpress._simulated_clock import SimulatedClock
from fedpress._simulated_job import SimulatedJob
from fedpress._storage import FilePath
from fedpress._timeline import Conditions


def simulate(
    model: Mapping[str, Any] | FilePath,
    run_client: Callable[[Client, int], object] | None = None,
    *,
    train: Train | None = None,
    clients: int,
    clients_per_round: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    config: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    evaluate: Evaluate | None = None,
    aggregate: Aggregate | None = None,
    on_round: OnRound | Iterable[OnRound] | None = None,
    workers: int | None = None,
    devices: Sequence[int | str] | None = None,
    executor: futures.Executor | None = None,
    host: str | None = None,
    conditions: Conditions | Callable[[int], Conditions] | None = None,
    client_options: Mapping[str, Any] | None = None,
    folder: FilePath | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Runs a job on the real server, with clients that either `train` or `run_client` drives.

    What those or the hooks raise ends the simulation, and is passed on. A job that cannot go on, as
    when its clients have left or its aggregation command keeps failing, raises `Error`.

    Args:
        model: the first model, as arrays by name or as a safetensors file.
        train: `train(task, index)` does one task of that client, in a worker process, and submits
            it. The client's state rests on the disk between its tasks.
        run_client: `run_client(client, index)` is a client's whole loop, on a thread of its own.
        clients: how many there are.
        clients_per_round, rounds, seed, config: those keys of `[job]`. By default all clients train
            in every round.
        settings: further tables of the job file, such as {"compression": {"upload": "topk"}}.
        evaluate, aggregate, on_round, progress: as for `serve`.
        workers: how many tasks of `train` run at a time; by default one for each core or device.
        devices: the GPUs, such as [0, 1], of which each worker sees one, in turn.
        executor: runs `train` in place of the simulation's own workers.
        host: an address of this machine that the executor's machines can reach. The server then
            listens there, with mutual TLS.
        conditions: those of all clients, or a function from the index to a client's. They decide
            who is in time for a round, and give the history its "simulated_seconds".
        client_options: further arguments for each `Client`.
        folder: keeps the job there, so that a later call resumes it. By default nothing is kept.
    """
    if (train is None) == (run_client is None):
        raise Error("expected either train= or run_client")
    crew = Crew(
        workers=workers, devices=devices, executor=executor, host=host, conditions=conditions
    )
    if run_client is not None and (
        given := [name for name, value in vars(crew).items() if value is not None]
    ):
        raise Error(f"{given[0]}= needs train=, since run_client runs on threads")
    hooks = Hooks(evaluate, aggregate, on_round)
    stated = {
        "clients_per_round": clients_per_round,
        "rounds": rounds,
        "seed": seed,
        "config": config,
        "hooks": hooks.names or None,
    }
    job = SimulatedJob(
        operator.index(clients),
        stated,
        settings or {},
        client_options or {},
        is_led=train is not None,
    )

    with contextlib.ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory()) if folder is None else folder
        ).absolute()
        job_file = job.write(home, model, host)
        status = read_status(job_file)
        if status["state"] == "finished":
            warnings.warn(f"the job in {home} is finished, so no round will run", stacklevel=2)
        bar = stack.enter_context(contextlib.closing(ProgressBar(progress)))
        bar.start(status["round"], status["rounds"])
        if run_client is not None:
            run_on_threads(job, job_file, run_client, hooks, bar)
        elif train is not None:
            run_on_workers(job, job_file, train, crew, hooks, bar, is_throwaway=folder is None)
        result = read_result(Simulation, job_file, final_file=home / "final.safetensors")
        if conditions is not None:
            clock = SimulatedClock(home)
            for entry in result.history:
                clock.stamp(entry)
        return result
