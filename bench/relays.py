"""What a round costs a root and its two relays, as the clients behind them grow."""

import argparse
import re
import subprocess
from pathlib import Path

from fedpress_runs import check_result, serve, start_clients
from local_job import LocalJob, await_all
from meter import Process, await_line, cpu_seconds, measure
from workload import MEDIUM_MODEL, Work

RELAYS = ["east", "west"]


def start_relay(job: LocalJob, name: str) -> tuple[Process, str]:
    """Returns it with its address."""
    enrolment = [name, "--relay=127.0.0.1", "-o", f"{name}.toml", "--server", job.address]
    job.call("fedpress", "enroll", "job.toml", *enrolment)
    own = ["listen=127.0.0.1:0", "monitor=", f"state_dir={name}"]
    log = job.folder / f"{name}.log"
    with log.open("w") as output:
        flags = [f"--set=server.{setting}" for setting in own]
        relay = job.start("fedpress", "relay", f"{name}.toml", *flags, stderr=output)
    return relay, await_line(log, r"listening on (\S+) ", [relay])[1]


def payload_bytes(address: str) -> int:
    """In both directions, over the connections that the server there has open."""
    sockets = subprocess.check_output(["ss", "-Htin", "src", address], text=True)
    return sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", sockets)))


def print_row(build: Path, work: Work) -> None:
    with LocalJob(build) as job:
        root = serve(job, work, f"[tls]\nrelays = {RELAYS}")
        relays, addresses = zip(*(start_relay(job, name) for name in RELAYS), strict=True)
        clients = start_clients(job, work, "--server", *addresses)
        cost = measure(work, job.log, [root, *relays, clients], lambda: payload_bytes(job.address))
        relay_ms = 1000 * sum(map(cpu_seconds, relays)) / (work.clients * work.all_rounds)
        await_all([clients])
        check_result(job, work)
    print(
        f"| {work.clients:,} | {cost.seconds:.1f} | {1000 * cost.cpu_seconds:.0f} "
        f"| {cost.megabytes:.2f} | {relay_ms:.1f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--clients", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()

    print("| Clients | Round, s | Root's CPU, ms | Root's MB | Relays' CPU for each update, ms |")
    print("|---|---|---|---|---|")
    for clients in options.clients:
        work = Work(
            shapes=MEDIUM_MODEL, clients=clients, rounds=options.rounds, warm_up=1, at_once=50
        )
        print_row(options.build, work)


if __name__ == "__main__":
    main()
