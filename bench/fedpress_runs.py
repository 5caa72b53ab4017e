"""Runs fedpress and its clients on loopback, and says what a round cost the server."""

import math
import time
from pathlib import Path

from local_job import LocalJob, await_all
from meter import Cost, Process, check_alive, count_connections, measure
from workload import Work

UNCOMPRESSED = "[compression]\ndownload = 'none'\nupload = 'none'"


def serve(job: LocalJob, work: Work, tables: str = "") -> Process:
    """Starts fedpress with its default settings, and enrolls the clients."""
    work.save_first_model(job.folder / "first.safetensors")
    per_round = work.per_round or work.clients
    server = job.serve(
        f"rounds = {work.all_rounds}\nclients_per_round = {per_round}\n{tables}",
        server=f"insecure = {str(not work.tls).lower()}",
    )
    (job.folder / "names").write_text("\n".join(map(str, range(work.clients))))
    job.call(
        "fedpress", "enroll", "job.toml", "--names=names", "-oclients", "--server", job.address
    )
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


def run_crowd(build: Path, work: Work) -> Cost:
    """All connect before the first round. One process could not poll for so many."""
    with LocalJob(build) as job:
        server = serve(job, work, "[tls]\nadmins = ['admin']")
        job.call("fedpress", "pause", "job.toml")
        parts = math.ceil(work.clients / 500)
        flags = ["--queue-up", f"--parts={parts}"]
        clients = [start_clients(job, work, *flags, f"--part={part}") for part in range(parts)]
        while count_connections(server) < work.clients:
            check_alive([server, *clients], job.log)
            time.sleep(1)
        job.call("fedpress", "resume", "job.toml")
        cost = measure(work, job.log, [server, *clients])
        check_result(job, work)
        return cost
