"""Round time, server CPU, peak memory and bytes: beside peers, over HTTPS, and at scale."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from fedpress_runs import UNCOMPRESSED, run_crowd, run_fedpress, run_waiting
from meter import Cost
from peer_runs import install_peer, run_bare_grpc, run_flare, run_flower
from workload import MEDIUM_MODEL, RESNET_18, Work, perceptron

SMALL_MODEL = perceptron(784, 126)  # 100,180 parameters.
HUGE_MODEL = ((34_000, 16_384), (4_150, 16_384))  # 2.5 GB, of which 2.07 GiB in one tensor.
CROWDS = [100, 10_000]


@dataclass(frozen=True)
class Comparison:
    title: str
    rows: dict[str, Callable[[], Cost]]  # The others are compared with the first.
    period: str = "Round"  # What the seconds, the CPU time and the bytes are of.
    repeats: int = 3


def crowd_of(count: int) -> Work:
    return Work(shapes=perceptron(784, 10), clients=count, per_round=count // 10, rounds=15)


def comparisons(build: Path, tls: bool) -> dict[str, Callable[[], Comparison]]:
    @cache
    def flower_name() -> str:
        return f"Flower {install_peer(build, 'flwr')}"

    def resnet() -> Comparison:
        work = Work(shapes=RESNET_18, clients=32, rounds=4, tls=tls)
        return Comparison(
            "ResNet-18, 32 clients",
            {
                flower_name(): lambda: run_flower(build, work),
                "fedpress": lambda: run_fedpress(build, work),
                "fedpress, `none`": lambda: run_fedpress(build, work, UNCOMPRESSED),
                "bare gRPC, a byte a value": lambda: run_bare_grpc(build, work, work.parameters),
                "bare gRPC, four": lambda: run_bare_grpc(build, work, 4 * work.parameters),
            },
        )

    def flare() -> Comparison:
        work = Work(shapes=RESNET_18, clients=32, rounds=2, warm_up=1, tls=False)
        return Comparison(
            "ResNet-18, 32 clients, no TLS",
            {
                f"NVIDIA FLARE {install_peer(build, 'nvflare')}": lambda: run_flare(build, work),
                "fedpress": lambda: run_fedpress(build, work),
            },
        )

    def small() -> Comparison:
        work = Work(shapes=SMALL_MODEL, clients=200, rounds=20, tls=tls)
        return Comparison(
            "100,000 parameters, 200 clients",
            {
                flower_name(): lambda: run_flower(build, work),
                "fedpress": lambda: run_fedpress(build, work),
                "bare gRPC, a byte a value": lambda: run_bare_grpc(build, work, work.parameters),
            },
        )

    def https() -> Comparison:
        work = Work(shapes=RESNET_18, clients=32, rounds=4, tls=tls)
        return Comparison(
            "ResNet-18, 32 clients, by door",
            {
                "gRPC": lambda: run_fedpress(build, work),
                "HTTPS": lambda: run_fedpress(build, replace(work, https=True)),
            },
        )

    def https_waiting() -> Comparison:
        def row(count: int) -> Callable[[], Cost]:
            work = replace(crowd_of(count), tls=tls, https=True)
            return lambda: run_waiting(build, work)

        rows = {f"{count:,} clients": row(count) for count in CROWDS}
        return Comparison("Waiting at the HTTPS door", rows, period="Watched", repeats=1)

    def alone(title: str, works: dict[str, Work]) -> Callable[[], Comparison]:
        def row(work: Work) -> Callable[[], Cost]:
            start = run_fedpress if work.per_round is None else run_crowd
            return lambda: start(build, replace(work, tls=tls))

        return lambda: Comparison(title, {name: row(work) for name, work in works.items()})

    return {
        "resnet": resnet,
        "small": small,
        "flare": flare,
        "https": https,
        "https-waiting": https_waiting,
        "scale": alone(
            "A million parameters, all clients at once",
            {
                f"{count} clients": Work(shapes=MEDIUM_MODEL, clients=count, rounds=1280 // count)
                for count in [32, 320]
            },
        ),
        "scale-resnet": alone(
            "ResNet-18, 32 clients at a time",
            {
                f"{count} clients": Work(
                    shapes=RESNET_18, clients=count, rounds=rounds, warm_up=1, at_once=32
                )
                for count, rounds in [(32, 3), (320, 1)]
            },
        ),
        "crowd": alone(
            "8,000 parameters, a tenth of the connected clients in each round",
            {f"{count:,} clients": crowd_of(count) for count in CROWDS},
        ),
        "huge": alone(
            "2.5 GB (2,384 MiB), with one tensor over 2 GiB",
            {"one client": Work(shapes=HUGE_MODEL, clients=1, rounds=1, warm_up=1)},
        ),
    }


def run(comparison: Comparison, repeats: int) -> dict[str, list[Cost]]:
    """The rows take turns, so that a change in the machine's load meets them all."""
    costs: dict[str, list[Cost]] = {name: [] for name in comparison.rows}
    for _ in range(repeats):
        for name, row in comparison.rows.items():
            costs[name].append(row())
            print(f"{name}: {costs[name][-1]}", file=sys.stderr)
    return costs


def print_table(comparison: Comparison, costs: dict[str, Cost]) -> None:
    first = next(iter(costs.values()))

    def cell(cost: Cost, field: str, digits: int) -> str:
        value, base = getattr(cost, field), getattr(first, field)
        if cost is first or 0 in (value, base):
            return f"{value:,.{digits}f}"
        sign, ratio = ("÷", base / value) if value < base else ("\u00d7", value / base)
        return f"{value:,.{digits}f} ({sign}{ratio:.{2 if ratio < 1.5 else 1}f})"

    heading = f"{comparison.title} | {comparison.period}, s"
    print(f"\n| {heading} | Server CPU, s | Peak memory, MiB | MB moved | Threads |")
    print("|---|---|---|---|---|---|")
    for name, cost in costs.items():
        columns = [("seconds", 3), ("cpu_seconds", 3), ("peak_mib", 0), ("megabytes", 0)]
        cells = " | ".join(cell(cost, *column) for column in columns)
        print(f"| {name} | {cells} | {cost.threads:.0f} |", flush=True)


def describe_set_up(build: Path) -> dict[str, object]:
    return {
        "version": subprocess.check_output([build / "fedpress", "--version"], text=True).strip(),
        "cpu": sorted(set(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()))),
        "cores": len(os.sched_getaffinity(0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    names = list(comparisons(Path(), tls=True))
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument(
        "--repeats",
        type=int,
        help="the tables give their medians; by default 3, and 1 for https-waiting",
    )
    parser.add_argument("--insecure", action="store_true", help="no server uses TLS")
    parser.add_argument("--json", type=Path, help="a file for every run's figures")
    options = parser.parse_args()
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats: expected 1 or more")

    runs = describe_set_up(options.build) | {"tls": not options.insecure}

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(runs, indent=2))

    save()  # A bad path then fails at once.
    offered = comparisons(options.build, tls=not options.insecure)
    for name in options.only or names:
        comparison = offered[name]()
        costs = run(comparison, options.repeats or comparison.repeats)
        print_table(comparison, {row: Cost.median(some) for row, some in costs.items()})
        runs[name] = {row: list(map(asdict, some)) for row, some in costs.items()}
        save()


if __name__ == "__main__":
    main()
