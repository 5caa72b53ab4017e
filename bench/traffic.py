"""Accuracy against traffic: trains the demo's task through the real server, under each codec.

Clients reach the server through a proxy on loopback that counts every byte, so the figures include
the first download, control messages, HTTP/2 and TLS, in both directions.
"""

import argparse
import asyncio
import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from counting_proxy import CountingProxy
from local_job import LocalJob, await_all

RECOMMENDED = "budget_bits = 0.12"
SHIPPED = ", shipped"


def compression(download: str, upload: str, patch: str = "") -> str:
    return f'[compression]\ndownload = "{download}"\nupload = "{upload}"\npatch = "{patch}"'


def both_ways(spec: str) -> tuple[str, str]:
    return spec, compression(spec, spec)


def with_patches(spec: str) -> tuple[str, str]:
    """For codecs that cannot carry a model: whole models go as `quant`."""
    return f"{spec} + patches", compression("quant", spec, spec)


def tables_of(setting: str) -> str:
    """Any budget may be asked for. With SHIPPED after it, the apps have the first model."""
    return SETTINGS.get(setting) or f"[compression]\n{setting.removesuffix(SHIPPED)}"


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
        with_patches("entropy:bits=0.3"),
        with_patches("entropy:bits=0.1"),
    ]
)
BUDGETS = [RECOMMENDED, RECOMMENDED + SHIPPED]


@dataclass(frozen=True)
class Run:
    accuracy: float
    seconds: float
    epsilon: float | None
    bytes_up: int
    bytes_down: int


async def run_clients(job: LocalJob, clients: int, seed: int, ships: bool) -> CountingProxy:
    shipped = ["first.safetensors"] if ships else []
    async with CountingProxy(job.address, clients) as proxy:
        files = [job.enroll(f"site-{shard}", proxy.address) for shard in range(clients)]
        processes = [
            job.start("fashion_client", file, shard, clients, seed, *shipped)
            for shard, file in enumerate(files)
        ]
        await asyncio.to_thread(await_all, processes)
    return proxy


def train(options: argparse.Namespace, tables: str, seed: int, ships: bool = False) -> Run:
    with LocalJob(options.build) as job:
        job.call("fashion_model", "new", "first.safetensors", seed)
        job.serve(
            f"seed = {seed}\nrounds = {options.rounds}\nclients_per_round = {options.per_round}\n"
            f"config.learning_rate = 0.05\n{tables}",
            server="",
        )
        proxy = asyncio.run(run_clients(job, options.clients, seed, ships))
        return Run(
            accuracy=float(job.call("fashion_model", "accuracy", job.export(options.rounds))),
            seconds=sum(record["seconds"] for record in job.history()),
            epsilon=job.status().get("epsilon"),
            bytes_up=proxy.bytes_up,
            bytes_down=proxy.bytes_down,
        )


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
        f"| {statistics.mean(run.bytes_up for run in runs) / 1e6:.2f} "
        f"| {statistics.mean(run.bytes_down for run in runs) / 1e6:.2f} "
        f"| {mean_bytes(baseline) / mean_bytes(runs):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--per-round", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--only", action="append", help="besides none; such as 'budget_bits = 0.2, shipped'"
    )
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--json", type=Path, help="write every run here, for traffic_plot.py")
    options = parser.parse_args()

    print("| Setting | Test accuracy, % | Against `none` | MB up | MB down | Times less |")
    print("|---|---|---|---|---|---|")
    results: dict[str, list[Run]] = {}
    for setting in dict.fromkeys(["none", *(options.only or [*SETTINGS, *BUDGETS])]):
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        results[setting] = [
            train(options, tables_of(setting), seed, setting.endswith(SHIPPED)) for seed in seeds
        ]
        print(table_row(setting, results[setting], results["none"]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, default=asdict, indent=1))


if __name__ == "__main__":
    main()
