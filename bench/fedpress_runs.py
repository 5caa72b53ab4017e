"""Runs fedpress and its clients on loopback, and says what a round cost the server."""

import math
import time
from pathlib import Path

from local_job import LocalJob, await_all
from meter import (
    Cost,
    Process,
    check_alive,
    count_connections,
    count_threads,
    cpu_seconds,
    loopback_bytes,
    measure,
    peak_mib,
)
from workload import Work

UNCOMPRESSED = "[compression]\ndownload = 'none'\nupload = 'none'"
POLL_SECONDS = 25  # The SDK's longest poll.


def serve(job: LocalJob, work: Work, tables: str = "") -> Process:
    """Starts fedpress with its default settings, and enrolls the clients."""
    work.save_first_model(job.folder / "first.safetensors")
    per_round = work.per_round or work.clients
    door = "https = '127.0.0.1:0'" if work.https else ""
    server = job.serve(
        f"rounds = {work.all_rounds}\nclients_per_round = {per_round}\n{tables}",
        server=f"insecure = {str(not work.tls).lower()}\n{door}",
    )
    (job.folder / "names").write_text("\n".join(map(str, range(work.clients))))
    dialled = job.door_url() if work.https else job.address
    job.call("fedpress", "enroll", "job.toml", "--names=names", "-oclients", "--server", dialled)
    return server


def start_clients(job: LocalJob, work: Work, *flags: str) -> Process:
    return job.start("load_client", "clients", f"--at-once={work.at_once or 0}", *flags)


def check_result(job: LocalJob, work: Work) -> None:
    counts = [record["clients"] for record in job.history()]
    if counts != [work.per_round or work.clients] * work.all_rounds:
        raise RuntimeError(f"the rounds had {counts} clients")
    if work.per_round is None:
        work.check(job.folder / "first.safetensors", job.folder / job.export(work.all_rounds))


def run_fedpress(build: Path, work: Work, tables: str = "") -> Cost:
    with LocalJob(build) as job:
        server = serve(job, work, tables)
        clients = start_clients(job, work)
        cost = measure(work, job.log, [server, clients])
        await_all([clients])
        check_result(job, work)
        return cost


def gather_crowd(job: LocalJob, work: Work) -> list[Process]:
    """Returns a paused server, and then its clients' processes, once all have connected.

    One process could neither poll for so many, nor have their descriptors.
    """
    server = serve(job, work, "[tls]\nadmins = ['admin']")
    job.call("fedpress", "pause", "job.toml")
    parts = math.ceil(work.clients / 500)
    flags = ["--queue-up", f"--parts={parts}"]
    clients = [start_clients(job, work, *flags, f"--part={part}") for part in range(parts)]
    while count_connections(server) < work.clients:
        check_alive([server, *clients], job.log)
        time.sleep(1)
    return [server, *clients]


def run_crowd(build: Path, work: Work) -> Cost:
    """All connect before the first round."""
    with LocalJob(build) as job:
        processes = gather_crowd(job, work)
        job.call("fedpress", "resume", "job.toml")
        cost = measure(work, job.log, processes)
        check_result(job, work)
        return cost


def run_waiting(build: Path, work: Work) -> Cost:
    """What it costs to hold every client in a long poll, for so long that each renews it.

    The watch begins and ends at a moment when the server says that it holds all their check-ins.
    """
    with LocalJob(build) as job:
        processes = gather_crowd(job, work)
        server = processes[0]
        threads = 0

        def counters_once_all_wait(least_seconds: float) -> tuple[float, ...]:
            nonlocal threads
            earliest = time.monotonic() + least_seconds
            while True:
                check_alive(processes, job.log)
                threads = max(threads, count_threads(server))
                if time.monotonic() >= earliest:
                    waiting = job.status()["server"]["waiting_clients"]
                    if waiting == work.clients:
                        return time.monotonic(), cpu_seconds(server), loopback_bytes() / 1e6
                    if time.monotonic() > earliest + 4 * POLL_SECONDS:
                        raise RuntimeError(f"{waiting} of {work.clients} clients are waiting")
                time.sleep(0.2)

        before = counters_once_all_wait(0)
        after = counters_once_all_wait(POLL_SECONDS)
        seconds, cpu, megabytes = (b - a for a, b in zip(before, after, strict=True))
        return Cost(seconds, cpu, megabytes, peak_mib(server), threads)
