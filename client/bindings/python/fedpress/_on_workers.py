"""A simulation whose clients exist only while a worker does one of their tasks."""

import contextlib
import functools
import numbers
import os
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpress._errand import CREDENTIALS_FILE, Errand, Train
from fedpress._errors import Error
from fedpress._hooks import Hooks
from fedpress._leader import Leader
from fedpress._local_server import LocalServer, run_program
from fedpress._progress_bar import ProgressBar
from fedpress._simulated_clock import SimulatedClock
from fedpress._simulated_job import SimulatedJob, address_of
from fedpress._timeline import Conditions, Timeline
from fedpress._workers import Workers


@dataclass(frozen=True, kw_only=True)
class Crew:
    """The arguments of `simulate` that only `train` can use."""

    workers: int | None
    devices: Sequence[int | str] | None
    executor: futures.Executor | None
    host: str | None
    conditions: Conditions | Callable[[int], Conditions] | None

    def count_workers(self, job: SimulatedJob) -> int:
        if self.devices is not None and (
            self.executor or isinstance(self.devices, str) or not self.devices
        ):
            raise Error(
                "devices: expected a list such as [0, 1], and no executor, which has its own"
            )
        if self.workers is None and self.devices:
            return len(self.devices)
        if self.workers is None:
            at_once = max(
                job.tables["job"]["clients_per_round"],
                job.tables.get("evaluation", {}).get("clients", 1),
            )
            return int(at_once if self.executor else min(at_once, len(os.sched_getaffinity(0))))
        if not isinstance(self.workers, numbers.Integral) or self.workers < 1:
            raise Error(f"workers: expected 1 or more, got {self.workers!r}")
        return min(self.workers, len(job.names))

    def conditions_of(self, index: int) -> Conditions:
        found = self.conditions(index) if callable(self.conditions) else self.conditions
        if found is None and self.conditions is None:
            return Conditions()
        if not isinstance(found, Conditions):
            raise Error(f"conditions: expected fedpress.Conditions, got {type(found).__name__}")
        return found


def run_on_workers(
    job: SimulatedJob,
    job_file: Path,
    train: Train,
    crew: Crew,
    hooks: Hooks,
    bar: ProgressBar,
    *,
    is_throwaway: bool,
) -> None:
    if not callable(train):
        raise Error(f"train: expected a function, got {type(train).__name__}")
    if taken := job.options.keys() & {"state_dir", "name", "server"}:
        raise Error(f"client_options: with train=, the simulation sets {min(taken)}; see folder=")
    if "train" not in job.options["kinds"]:
        raise Error('client_options["kinds"] lacks "train"')
    home = job_file.parent
    (home / "clients").mkdir(mode=0o700, exist_ok=True)
    earlier = next((home / "clients").glob("client-*"), None)
    if earlier is not None and len(earlier.name) != len(job.names[0]):
        raise Error(
            f"clients: {len(job.names)} would rename those in {home}, such as {earlier.name}"
        )
    seed = job.tables["job"].get("seed", 0)
    clock = SimulatedClock(home)
    if crew.conditions is not None and hooks.callbacks:
        hooks.callbacks.insert(0, lambda ended: clock.stamp(ended.entry))

    def errand_of(index: int, number: int, *, evaluates: bool, holds: bool) -> Errand:
        name = job.names[index]
        folder = home / "clients" / name
        options = dict(job.options)
        if crew.host is None:
            options |= {"server": server.url, "name": name, "insecure": True}
        else:
            options["server"] = address = address_of(crew.host, server.address.rpartition(":")[2])
            if not (folder / CREDENTIALS_FILE).exists():
                folder.mkdir(exist_ok=True)
                run_program(
                    "enroll", job_file, name, "-o", folder / CREDENTIALS_FILE, "--server", address
                )
        return Errand(
            index=index,
            round=number,
            evaluates=evaluates,
            seed=seed,
            holds=holds,
            folder=folder,
            options=options,
        )

    def lead(call: dict[str, Any]) -> int:
        if call["evaluates"] and "evaluate" not in job.options["kinds"]:
            call["drawn"] = []
        return leader.lead(call)

    facts = {
        "hooks": hooks.names,
        "clients": job.names,
        "leads": True,
        "is_throwaway": is_throwaway,
    }
    answers = hooks.answers | {"describe": lambda _: facts, "lead": lead}
    # A client connects anew for each task, which costs far less over HTTP than over gRPC.
    door = ["--set=server.https=127.0.0.1:0"] if crew.host is None else []
    workers = Workers(
        train, crew.count_workers(job), crew.devices, crew.executor, is_throwaway=is_throwaway
    )
    leader = Leader(
        Timeline(functools.cache(crew.conditions_of), seed), workers, errand_of, job.names, clock
    )
    with (
        contextlib.closing(workers),  # If the server does not start.
        LocalServer(job_file, answers, bar, *door) as server,
        contextlib.closing(workers),  # Before the server, or they would warn that it has gone.
    ):
        leader.run(server)
