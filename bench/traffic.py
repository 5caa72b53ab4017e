"""Accuracy against traffic: trains the demo's task through the real server, under each codec.

Clients reach the server through a proxy on loopback that counts every byte, so the figures include
the first download, control messages, HTTP/2 and TLS, in both directions.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

RECOMMENDED = "entropy:bits=0.3"


def compression(download: str, upload: str, patch: str = "") -> str:
    return f'[compression]\ndownload = "{download}"\nupload = "{upload}"\npatch = "{patch}"'


def both_ways(spec: str) -> tuple[str, str]:
    return spec, compression(spec, spec)


def with_patches(spec: str) -> tuple[str, str]:
    """For codecs that cannot carry a model: whole models go as `quant`."""
    return f"{spec} + patches", compression("quant", spec, spec)


SETTINGS = dict(
    [
        both_ways("none"),
        both_ways("zstd"),
        both_ways("fp16"),
        both_ways("bf16"),
        both_ways("quant"),
        both_ways("quant:bits=4,axis=0"),
        with_patches("diff_sparse_quant:rate=0.4"),
        with_patches("topk:rate=0.01"),
        with_patches("threshold"),
        with_patches("entropy:bits=1"),
        with_patches("entropy:bits=0.5"),
        with_patches(RECOMMENDED),
        with_patches("entropy:bits=0.1"),
    ]
)


@dataclass
class Run:
    accuracy: float = 0
    seconds: float = 0
    epsilon: float | None = None
    bytes_up: int = 0
    bytes_down: int = 0


class CountingProxy:
    """Lets no client through until all have loaded their data, so that all take turns."""

    def __init__(self, server_port: int, clients: int, run: Run) -> None:
        self.server_port = server_port
        self.clients = clients
        self.run = run
        self.relays: list[asyncio.Task[None]] = []
        self.all_here = asyncio.Event()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.relays.append(asyncio.create_task(self.relay(reader, writer)))
        if len(self.relays) == self.clients:
            self.all_here.set()

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self.all_here.wait()
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.server_port)
        up, down = await asyncio.gather(copy(reader, to_server), copy(from_server, writer))
        self.run.bytes_up += up
        self.run.bytes_down += down


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
    """Returns how many bytes there were."""
    count = 0
    try:
        while data := await reader.read(1 << 20):
            count += len(data)
            writer.write(data)
            await writer.drain()
    except ConnectionError:
        pass  # Either side may hang up once the job is finished.
    writer.close()
    return count


async def train(options: argparse.Namespace, tables: str, seed: int, folder: Path) -> Run:
    processes: list[asyncio.subprocess.Process] = []

    def call(program: str, *arguments: str) -> str:
        command = [options.build / program, *arguments]
        return subprocess.check_output(command, cwd=folder, text=True)

    async def start(program: str, *arguments: object, log: int | None = None) -> None:
        command = [options.build / program, *map(str, arguments)]
        processes.append(await asyncio.create_subprocess_exec(*command, cwd=folder, stderr=log))

    call("fashion_model", "new", "first.safetensors", str(seed))
    call("fedpress", "init", ".", "--model", "first.safetensors")
    (folder / "job.toml").write_text(
        f'[server]\nlisten = "127.0.0.1:0"\nmonitor = ""\n'
        f'[job]\nmodel = "first.safetensors"\nseed = {seed}\nrounds = {options.rounds}\n'
        f"clients_per_round = {options.per_round}\nconfig.learning_rate = 0.05\n"
        f"{tables}\n"
    )
    run = Run()
    try:
        await start("fedpress", "serve", "job.toml", log=subprocess.PIPE)
        log = processes[0].stderr
        assert log is not None
        port = re.search(rb":(\d+) with", await log.readuntil(b" with mutual TLS"))
        assert port is not None
        draining = asyncio.create_task(log.read())
        counter = CountingProxy(int(port[1]), options.clients, run)
        proxy = await asyncio.start_server(counter.accept, "127.0.0.1", 0)
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        for shard in range(options.clients):
            name = f"site-{shard}"
            call("fedpress", "enroll", "job.toml", name, "-o", name, "--server", address)
        for shard in range(options.clients):
            await start("fashion_client", f"site-{shard}", shard, options.clients, seed)
        for finished in asyncio.as_completed([client.wait() for client in processes[1:]]):
            if await finished != 0:
                sys.exit(f"a client failed under {tables}")
        await asyncio.gather(*counter.relays)
        proxy.close()
    finally:
        for process in processes:
            if process.returncode is None:
                process.terminate()
            await process.wait()
    await draining
    call("fedpress", "export", "job.toml", "-o", "trained.safetensors")
    run.accuracy = float(call("fashion_model", "accuracy", "trained.safetensors"))
    status = json.loads(call("fedpress", "status", "job.toml", "--json"))
    run.seconds = sum(entry["seconds"] for entry in status["history"])
    run.epsilon = status.get("epsilon")
    return run


def mean_accuracy(runs: list[Run]) -> float:
    return statistics.mean(run.accuracy for run in runs)


def mean_bytes(runs: list[Run]) -> float:
    return statistics.mean(run.bytes_up + run.bytes_down for run in runs)


def table_row(setting: str, runs: list[Run], baseline: list[Run]) -> str:
    accuracies = [run.accuracy for run in runs]
    return (
        f"| `{setting}` | {mean_accuracy(runs):.2f} "
        f"({min(accuracies):.2f} to {max(accuracies):.2f}) "
        f"| {mean_accuracy(runs) - mean_accuracy(baseline):+.2f} "
        f"| {statistics.mean(run.bytes_up for run in runs) / 1e6:.1f} "
        f"| {statistics.mean(run.bytes_down for run in runs) / 1e6:.1f} "
        f"| {mean_bytes(baseline) / mean_bytes(runs):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--per-round", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=SETTINGS, help="besides none")
    parser.add_argument("--json", type=Path, help="write every run here, for traffic_plot.py")
    options = parser.parse_args()

    print("| Setting | Test accuracy, % | Against `none` | MB up | MB down | Times less |")
    print("|---|---|---|---|---|---|")
    results: dict[str, list[Run]] = {}
    for setting in dict.fromkeys(["none", *(options.only or SETTINGS)]):
        results[setting] = []
        for seed in range(1, options.seeds + 1):
            with tempfile.TemporaryDirectory() as folder:
                results[setting].append(
                    asyncio.run(train(options, SETTINGS[setting], seed, Path(folder)))
                )
        print(table_row(setting, results[setting], results["none"]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, default=asdict, indent=1))


if __name__ == "__main__":
    main()
