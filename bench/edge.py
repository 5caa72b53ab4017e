"""What the edge library and the gRPC library cost a device, beside the edge library's budgets."""

import argparse
import asyncio
import gzip
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from counting_proxy import CountingProxy
from local_job import LocalJob
from meter import proc_figure
from safetensors.numpy import save_file

MIB = 1 << 20
MODEL_BYTES = 100_000_000
RUNTIMES = re.compile(r"/(libc|libm|libstdc\+\+|libgcc_s)\.so")
HEADINGS = {
    "megabytes": "Stripped library with all that it needs, MB",
    "libraries": "Libraries that it needs beyond the C and C++ runtimes",
    "threads": "Threads of its own while no task is open",
    "memory": "Memory beyond the app's tensors, MiB",
    "flash": "Written to the state folder in a round, times the model",
    "check_in": "A check-in with nothing to do on a new connection, kB",
    "first_check_in": "The same from a new process, kB",
    "wake_ups": "Wake-ups in an idle hour",
}
BUDGETS = {
    "megabytes": 2,
    "libraries": 0,
    "threads": 0,
    "memory": MODEL_BYTES / 4 / MIB + 16,
    "flash": 1.3,
    "check_in": 2.5,
    "wake_ups": 0,
}
WEB_BUDGET_KB = 640
Figures = dict[str, float]


@dataclass
class Library:
    build: Path
    file: str
    uses_https: bool


class Probe:
    """A running device_probe, as /proc shows it."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    async def do(self, *words: str) -> None:
        assert self._process.stdin
        for word in words:
            self._process.stdin.write(f"{word}\n".encode())
            await self.await_ready()

    async def await_ready(self) -> None:
        assert self._process.stdout
        if not await self._process.stdout.readline():
            raise RuntimeError("the probe has failed")

    def figure(self, file: str, name: str) -> int:
        return proc_figure(self._process.pid, file, name)

    def wake_ups(self) -> int:
        threads = Path(f"/proc/{self._process.pid}/task").iterdir()
        files = [f"task/{thread.name}/status" for thread in threads]
        return sum(self.figure(file, "voluntary_ctxt_switches") for file in files)


@asynccontextmanager
async def start_probe(library: Library, job: LocalJob, elements: int) -> AsyncIterator[Probe]:
    process = await asyncio.create_subprocess_exec(
        library.build.resolve() / "device_probe",
        *["device", "device-state", str(elements)],
        cwd=job.folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    try:
        probe = Probe(process)
        await probe.await_ready()
        yield probe
    finally:
        process.kill()
        await process.wait()


def serve(job: LocalJob, library: Library, elements: int, clients: int) -> str:
    """Returns what the library dials."""
    values = np.random.default_rng(0).standard_normal(elements, np.float32)
    save_file({"w": values}, job.folder / "first.safetensors")
    job.serve(f"clients_per_round = {clients}", server='https = "127.0.0.1:0"')
    return job.door_url() if library.uses_https else job.address


def measure_size(library: Library) -> Figures:
    file = library.build / library.file
    listed = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", file], text=True))
    needed = [Path(path) for path in listed if not RUNTIMES.search(path)]
    size = 0
    with tempfile.NamedTemporaryFile() as stripped:
        for path in [file, *needed]:
            subprocess.run(["strip", "-o", stripped.name, path], check=True)
            size += Path(stripped.name).stat().st_size
    return {"megabytes": size / 1e6, "libraries": len(needed)}


async def measure_rounds(build: Path, library: Library) -> Figures:
    """The first round has no residual to read, so this takes three."""
    with LocalJob(build) as job:
        job.enroll("device", serve(job, library, MODEL_BYTES // 4, clients=1))
        async with start_probe(library, job, MODEL_BYTES // 4) as probe:
            resident = probe.figure("status", "VmRSS")
            await probe.do("open", "train", "train")
            written = probe.figure("io", "write_bytes")
            await probe.do("train")
            return {
                "memory": (probe.figure("status", "VmHWM") - resident) / 1024,
                "flash": (probe.figure("io", "write_bytes") - written) / MODEL_BYTES,
            }


async def measure_idling(build: Path, library: Library, seconds: float) -> Figures:
    """The device has delivered its update, and the round waits for another."""
    with LocalJob(build) as job:
        server = serve(job, library, 1000, clients=2)
        async with CountingProxy(server, clients=1) as proxy:
            job.enroll("device", ("https://" if library.uses_https else "") + proxy.address)
            async with start_probe(library, job, 1000) as probe:
                await probe.do("open", "train", "ask")
                await asyncio.sleep(2)
                threads = probe.figure("status", "Threads") - 1
                woken = probe.wake_ups()
                await asyncio.sleep(seconds)
                wake_ups = (probe.wake_ups() - woken) * 3600 / seconds
                before = await proxy.cut()
                await probe.do("ask")
                resumed = await proxy.cut()
            async with start_probe(library, job, 1000) as probe:
                await probe.do("open", "ask")
                anew = await proxy.cut()
    return {
        "threads": threads,
        "wake_ups": wake_ups,
        "check_in": (resumed - before) / 1000,
        "first_check_in": (anew - resumed) / 1000,
    }


async def measure(build: Path, library: Library, idle_seconds: float) -> Figures:
    rounds = await measure_rounds(build, library)
    return measure_size(library) | rounds | await measure_idling(build, library, idle_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--edge-build", type=Path, default="build-edge")
    parser.add_argument("--idle-seconds", type=float, default=60)
    options = parser.parse_args()

    libraries = [
        Library(options.build, "libfedpress-client.so", uses_https=False),
        Library(options.edge_build / "linux-x86_64", "libfedpress-edge.so", uses_https=True),
    ]
    grpc, edge = (
        asyncio.run(measure(options.build, one, options.idle_seconds)) for one in libraries
    )
    package = options.edge_build / "web/package"
    files = [*package.glob("*.js"), *package.glob("*.wasm")]
    web_kb = sum(len(gzip.compress(file.read_bytes())) for file in files) / 1000

    print("| | gRPC library | Edge library | Its budget |\n|---|---|---|---|")
    for key, heading in HEADINGS.items():
        cells = [f"{round(of[key], 2):,g}" if key in of else "" for of in (grpc, edge, BUDGETS)]
        print(f"| {heading} | {' | '.join(cells)} |")
    print(f"| WebAssembly with its scripts, gzipped, kB | | {web_kb:.0f} | {WEB_BUDGET_KB} |")
    missed = [key for key, budget in BUDGETS.items() if edge[key] > budget]
    if missed := missed + ["web"] * (web_kb > WEB_BUDGET_KB):
        sys.exit(f"Over budget: {', '.join(missed)}")


if __name__ == "__main__":
    main()
