"""How each system is started, with one client behind each link."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from local_job import LocalJob, free_port
from meter import await_line
from peer_runs import start_peer

from wan import task
from wan.link import Link


@dataclass(frozen=True)
class System:
    package: str | None  # The peer's, if it is one.
    start: Callable[[LocalJob, Sequence[Link]], None]


def _lead_to(address: str, links: Sequence[Link]) -> None:
    for link in links:
        link.server_port = int(address.rpartition(":")[2])


def fedpress(compression: str) -> System:
    def start(job: LocalJob, links: Sequence[Link]) -> None:
        job.serve(f"rounds = {task.MOST_ROUNDS}\nclients_per_round = {len(links)}\n{compression}")
        _lead_to(job.address, links)
        for number, link in enumerate(links):
            credentials = job.enroll(f"site-{number}", link.address)
            job.start("venv/bin/python", "-m", "wan.fedpress_client", credentials, number)

    return System(None, start)


def start_flower_stream(job: LocalJob, links: Sequence[Link]) -> None:
    job.make_certificates()
    address = f"127.0.0.1:{free_port()}"
    server = start_peer(job, "flwr/bin/python", "-m", "wan.flower_stream", address)
    await_line(job.log, "gRPC server running", [server])
    _lead_to(address, links)
    for number, link in enumerate(links):
        start_peer(job, "flwr/bin/python", "-m", "wan.flower_stream", link.address, number)


def start_flower_superlink(job: LocalJob, links: Sequence[Link]) -> None:
    """Without TLS, which costs it nothing here."""
    # Its parts of 5 MB would take longer than the 30 s that it allows a request.
    os.environ["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = str(512 << 10)
    port = free_port()
    address = f"127.0.0.1:{port}"
    (job.folder / "config.toml").write_text(
        f'[superlink]\ndefault = "own"\nown = {{address = "{address}", insecure = true}}\n'
    )
    flags = ["--insecure", "--disable-runtime-dependency-installation", "--port", port]
    server = start_peer(job, "flwr/bin/flower-superlink", *flags)
    await_line(job.log, "running on", [server])
    _lead_to(address, links)
    for number, link in enumerate(links):
        flags = ["--superlink", link.address, "--node-config", f"number={number}"]
        start_peer(job, "flwr/bin/flower-supernode", "--insecure", "--port", free_port(), *flags)
    start_peer(job, "flwr/bin/flwr", "run", Path(__file__).with_name("flower_app"), "own")


def start_flare(job: LocalJob, links: Sequence[Link]) -> None:
    addresses = [link.address for link in links]
    python = "nvflare-torch/bin/python"
    server = start_peer(job, python, "-m", "wan.flare", *addresses)
    _lead_to(await_line(job.log, r"listening on (\S+) ", [server])[1], links)


SYSTEMS = {
    "Flower, start_server": System("flwr", start_flower_stream),
    "Flower, SuperLink": System("flwr", start_flower_superlink),
    "FLARE, adaquant": System("nvflare", start_flare),
    "fedpress": fedpress(""),
    "fedpress, budget_bits = 0.12": fedpress("[compression]\nbudget_bits = 0.12"),
}
