"""A simulation whose clients each run their whole loop on a thread."""

import logging
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

from fedpress._client import Client
from fedpress._hooks import Hooks
from fedpress._local_server import LocalServer
from fedpress._progress_bar import ProgressBar
from fedpress._simulated_client import SimulatedClient
from fedpress._simulated_job import NO_WAIT, SimulatedJob
from fedpress._stall_watch import StallWatch

_log = logging.getLogger("fedpress")

_PARTING_SECONDS = 5.0
_GATHERING_SECONDS = 60.0
# For a seed that is stated in `settings`. Such a program may have been written before draws waited
# for every client, and so count on some of them coming late.
_BRIEF_GATHERING_SECONDS = 3.0


def run_on_threads(
    job: SimulatedJob,
    job_file: Path,
    run_client: Callable[[Client, int], object],
    hooks: Hooks,
    bar: ProgressBar,
) -> None:
    members: list[SimulatedClient] = []
    answers = dict(hooks.answers)
    if _has_draw_to_repeat(job):
        answers["describe"] = lambda _: {"hooks": hooks.names, "clients": [], "leads": False}
        answers["gather"] = _Gathering(
            members, _GATHERING_SECONDS if job.has_seed_argument else _BRIEF_GATHERING_SECONDS
        ).wait
    with LocalServer(job_file, answers, bar) as server:
        options = {"server": server.address, "insecure": True, **job.options}
        members += [SimulatedClient(name, **options) for name in job.names]
        watch = StallWatch(server, members, job.needed, "train" in options["kinds"])
        _run_clients(members, run_client, server, watch)
    if watch.evaluators_have_left:
        # The server resumes with the reports that it has, and waits for no others.
        with LocalServer(
            job_file, hooks.answers, bar, f"--set=evaluation.timeout={NO_WAIT}"
        ) as server:
            _run_clients([], run_client, server, StallWatch(server, [], job.needed, trains=True))


def _has_draw_to_repeat(job: SimulatedJob) -> bool:
    """Without a seed, clients may come and go as they like; and these settings leave it to time."""
    tables = job.tables
    return (
        "seed" in tables["job"]
        and not tables["selection"].keys() & {"min_waiting", "wait", "extra_clients"}
        and tables.get("aggregation", {}).get("strategy") != "fedbuff"
        and "sampling_rate" not in tables.get("privacy", {})
    )


class _Gathering:
    """Holds each draw until every client that still runs is asking for a task."""

    def __init__(self, members: list[SimulatedClient], patience: float) -> None:
        self._members = members
        self._patience = patience
        self._absent: set[SimulatedClient] = set()

    def wait(self, _: dict[str, Any]) -> int:
        """Returns how many are waiting in a long poll."""
        deadline = time.monotonic() + self._patience
        self._absent = {member for member in self._absent if not member.is_idle}
        while busy := [
            m for m in self._members if not (m.is_idle or m.outcome.done() or m in self._absent)
        ]:
            _pass_on_failure(self._members)
            if time.monotonic() > deadline:
                _log.warning("the draw goes on without %s, so a rerun may differ", busy[0].name)
                self._absent.update(busy)
            time.sleep(0.001)
        return sum(member.is_waiting for member in self._members)


def _pass_on_failure(members: list[SimulatedClient]) -> None:
    for member in members:
        if member.outcome.done():
            member.outcome.result()


def _run_clients(
    members: list[SimulatedClient],
    run_client: Callable[[Client, int], object],
    server: LocalServer,
    watch: StallWatch,
) -> None:
    """Returns once they have all ended, and the server has no more to do by itself."""
    started = []
    try:
        for index, member in enumerate(members):
            member.start(run_client, index)
            started.append(member.outcome)
        while not (
            all(outcome.done() for outcome in started)
            and (server.has_finished or watch.evaluators_have_left)
        ):
            server.answer(0.05)
            _pass_on_failure(members)
            watch.look()
        _pass_on_failure(members)
    except KeyboardInterrupt:
        started.clear()  # Nobody wants to wait for their training.
        raise
    finally:
        for member in members:
            member.close()
        # They end at their next call, but one may be waiting for another that has failed.
        if stuck := futures.wait(started, _PARTING_SECONDS).not_done:
            names = ", ".join(member.name for member in members if member.outcome in stuck)
            _log.warning("the simulation has ended, but run_client still runs for %s", names)
