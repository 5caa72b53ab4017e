"""Runs Flower, NVIDIA FLARE or bare gRPC on loopback, and says what a round cost its server."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from local_job import LocalJob, free_port
from meter import Cost, Process, await_line, measure
from workload import Work

# Without these, glibc gives Flower fresh pages for every copy of a model, which is far slower.
TUNED_ALLOCATOR = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ["hugetlb=1", "mmap_max=0", "trim_threshold=17179869184", "arena_max=1"]
)


def _install(environment: Path, package: str, *wanted: str) -> str:
    python = environment / "bin/python"
    subprocess.check_call([python, "-m", "pip", "install", "-qU", *wanted, "safetensors"])
    asked = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([python, "-c", asked], text=True).strip()


def install_peer(build: Path, package: str, extra: str = "") -> str:
    """Installs the newest release into the environment build/PACKAGE, and returns its version."""
    subprocess.check_call([sys.executable, "-m", "venv", build / package])
    return _install(build / package, package, f"{package}[{extra}]" if extra else package)


def install_flare_with_filters(build: Path) -> str:
    """The same for build/nvflare-torch. FLARE's quantization needs build/torch-env's PyTorch."""
    python, environment = build / "torch-env/bin/python", build / "nvflare-torch"
    subprocess.check_call([python, "-m", "venv", "--system-site-packages", environment])
    return _install(environment, "nvflare", "nvflare", "bitsandbytes")


def start_peer(job: LocalJob, program: str, *arguments: object) -> Process:
    environment = os.environ | {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_OFFLINE": "1",  # Importing bitsandbytes would look for kernels there.
        "FLWR_HOME": str(job.folder),
        "PATH": f"{(job.build / program).parent}:{os.environ['PATH']}",
        "GLIBC_TUNABLES": TUNED_ALLOCATOR,
        "PYTHONPATH": str(Path(__file__).resolve().parent),
        "no_proxy": "*",
    }
    with job.log.open("a") as log:
        options = {"env": environment, "stdout": log, "stderr": log, "stdin": subprocess.PIPE}
        return job.start(program, *arguments, **options)


def measure_peer(job: LocalJob, work: Work, processes: list[Process]) -> Cost:
    cost = measure(work, job.log, processes)
    processes[0].communicate()
    work.check(job.folder / "first.safetensors", job.folder / "last.safetensors")
    return cost


def run_flower(build: Path, work: Work) -> Cost:
    flags = [f"127.0.0.1:{free_port()}", *["--tls"] * work.tls]
    with LocalJob(build) as job:
        work.save_first_model(job.folder / "first.safetensors")
        job.make_certificates()
        start = partial(start_peer, job, "flwr/bin/python", "-m", "flower_peer", *flags)
        server = start("serve", work.clients, work.all_rounds)
        await_line(job.log, "gRPC server running", [server])
        processes = 8  # No slower than one or two.
        clients = [start("join", *range(k, work.clients, processes)) for k in range(processes)]
        return measure_peer(job, work, [server, *clients])


def run_flare(build: Path, work: Work) -> Cost:
    with LocalJob(build) as job:
        work.save_first_model(job.folder / "first.safetensors")
        program = ["nvflare/bin/python", "-m", "flare_peer"]
        server = start_peer(job, *program, str(work.clients), str(work.all_rounds))
        return measure_peer(job, work, [server])


def run_bare_grpc(build: Path, work: Work, update_bytes: int) -> Cost:
    """A server that only sends each client so many bytes, and writes and syncs as many from it."""
    with LocalJob(build) as job, job.log.open("w") as log:
        Work(shapes=((1,),), clients=0, rounds=0).save_first_model(job.folder / "first.safetensors")
        job.make_certificates()
        flags = [work.clients, work.all_rounds, update_bytes, *["--tls"] * work.tls]
        server = job.start("bare_grpc", *flags, stderr=log)
        address = await_line(job.log, r"listening on (\S+)\n", [server])[1]
        return measure(work, job.log, [server, job.start("bare_grpc", *flags, "--dial", address)])
