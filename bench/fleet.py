"""A fleet that enrols, sleeps and comes back when told, over two jobs on the real server.

Time is scaled: a device trains for seconds where a real one takes minutes, and the server's pacing
follows. It exits with 1 if a target is missed. docs/guides/fleets.md has the method and figures.
"""

import argparse
import asyncio
import gc
import json
import resource
import sys
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tomli_w
from fleet_devices import HOST, VALUES, Device, Proxy, World
from local_job import LocalJob, free_port
from meter import Process, await_line, cpu_seconds, peak_mib
from safetensors.numpy import save_file
from scipy import stats  # type: ignore[import-untyped]

JOBS = ("keyboard", "speech")
ANY_JOB_EVERY = 19  # One device in so many takes either job.
ENROLLING_AT_ONCE = 32
OUTAGE_SECONDS = 3

MOST_CHECK_INS_PER_PLACE = 5
MOST_MIB = 500
LEAST_P = 0.001


@dataclass(frozen=True)
class Finding:
    what: str
    value: str
    target: str = ""
    is_met: bool = True


@dataclass(frozen=True)
class Stretch:
    """The rounds of one job that have begun and ended within some time."""

    job: str
    rounds: range
    begin: float
    end: float

    @classmethod
    def within(cls, world: World, job: str, begin: float, end: float) -> "Stretch":
        starts = {n: at for (name, n), at in world.first_tasks.items() if name == job}
        numbers = [number for number, at in starts.items() if begin <= at <= end]
        if len(numbers) < 2:
            sys.exit(f"the job {job} has not finished a round in {end - begin:.0f} seconds")
        first, last = min(numbers), max(numbers)
        return cls(job, range(first, last), starts[first], starts[last])

    def round_seconds(self) -> float:
        return (self.end - self.begin) / len(self.rounds)

    def check_ins_per_round(self, world: World) -> float:
        """One that asks for any job is shared between them."""
        shares = {self.job: 1, "*": 1 / len(JOBS)}
        check_ins = (job for at, job in world.check_ins if self.begin <= at < self.end)
        return sum(shares.get(job, 0) for job in check_ins) / len(self.rounds)


class Server(LocalJob):
    """Has both jobs, and notes the most memory that any of its processes has taken."""

    def set_up(self, options: argparse.Namespace) -> None:
        self.most_mib = 0.0
        self.port, self._grpc_port = free_port(), free_port()
        save_file({"w": np.zeros(VALUES, np.float32)}, self.folder / "first.safetensors")
        self.make_certificates()
        job = {
            "model": "first.safetensors",
            "rounds": 1_000_000,
            "clients_per_round": options.cohort,
            "min_clients": 1,  # So that a round which does not fill shows.
            "round_timeout": f"{5 * options.training_seconds}s",
            "task_lease": "1m",
        }
        unlimited = 1_000_000  # All devices share one address here.
        host = {
            "server": {
                "listen": f"{HOST}:{self._grpc_port}",
                "https": f"{HOST}:{self.port}",
                "monitor": "",
            },
            "https": {"tls": False},
            "tls": {"admins": ["admin"]},
            "limits": {"requests_per_second": unlimited},
            "enrolment": {"max_per_second": unlimited, "max_per_address": unlimited},
        }
        files = {"job.toml": host | {"job": job | {"name": JOBS[0]}}}
        files["second.toml"] = {"job": job | {"name": JOBS[1]}}
        for name, tables in files.items():
            (self.folder / name).write_text(tomli_w.dumps(tables))
        self.call("fedpress", "enroll", "job.toml", "admin", "--admin", "-o", "admin.toml")
        self.call("fedpress", "invite", "job.toml", "--uses", options.devices, "-o", "invite.toml")
        self.invitation = tomllib.loads((self.folder / "invite.toml").read_text())["invitation"]
        self.launch()
        self.call("fedpress", "submit", "second.toml", "--credentials", "admin.toml")

    def launch(self) -> None:
        with self.log.open("w") as output:
            self.process: Process = self.start("fedpress", "serve", "job.toml", stderr=output)
        await_line(self.log, "the HTTPS door is at", [self.process])

    def kill(self) -> None:
        self.most_mib = max(self.most_mib, peak_mib(self.process))
        self.process.kill()
        self.process.wait()

    def clients_by_round(self, job: str) -> dict[int, int]:
        status = json.loads(self.call("fedpress", "status", "admin.toml", "--job", job, "--json"))
        return {record["round"]: record["clients"] for record in status["history"]}


async def enrol(world: World, count: int, lives: asyncio.TaskGroup) -> list[Device]:
    """Each device checks in as soon as it has its certificate, while rounds go on."""
    devices = []
    room = asyncio.Semaphore(ENROLLING_AT_ONCE)
    for number in range(count):
        await room.acquire()
        job = "*" if number % ANY_JOB_EVERY == 0 else JOBS[number % 2]
        devices.append(Device(world, job, waits=number // 2 % 2 == 0))
        lives.create_task(devices[-1].live(room.release))
    for _ in range(ENROLLING_AT_ONCE):
        await room.acquire()
    return devices


def judge_fairness(world: World, devices: list[Device], stretch: Stretch) -> Iterator[Finding]:
    """Against a draw in which each round takes every device with the same chance."""
    members = [device for device in devices if device.job in (stretch.job, "*")]
    counts = Counter(
        device for job, n, device in world.updates if job == stretch.job and n in stretch.rounds
    )
    turns = np.array([counts[device] for device in members])
    variance = turns.mean() * (1 - turns.mean() / len(stretch.rounds))
    p = stats.chi2.sf(len(turns) * turns.var() / variance, len(turns) - 1)
    yield Finding(
        "turns of a device: mean; variance over a fair draw's",
        f"{turns.mean():.2f}; {turns.var() / variance:.2f}, p = {p:.3f}",
        f"p > {LEAST_P}",
        p > LEAST_P,
    )
    waits = np.array([device.waits for device in members])
    p = stats.binomtest(turns[waits].sum(), turns.sum(), waits.mean()).pvalue
    yield Finding(
        "mean turns of those that ask briefly; that wait",
        f"{turns[~waits].mean():.2f}; {turns[waits].mean():.2f}, p = {p:.3f}",
        f"p > {LEAST_P}",
        p > LEAST_P,
    )
    # A device that both jobs want at once can serve only one, so these are due no equal share.
    takes_any = np.array([device.job == "*" for device in members])
    yield Finding("mean turns of those that take any job", f"{turns[takes_any].mean():.2f}")


def judge_load(what: str, world: World, stretch: Stretch, cohort: int) -> Finding:
    per_place = stretch.check_ins_per_round(world) / cohort
    is_met = per_place <= MOST_CHECK_INS_PER_PLACE
    return Finding(what, f"{per_place:.2f}", f"<= {MOST_CHECK_INS_PER_PLACE}", is_met)


def busiest(world: World, begin: float, end: float, seconds: float) -> float:
    """The highest rate of check-ins over any time of that length."""
    times = np.array([at for at, _ in world.check_ins if begin <= at < end])
    return float(max(np.searchsorted(times, times + seconds) - np.arange(len(times))) / seconds)


@dataclass
class Timeline:
    """When each part of the run has ended, and the server's CPU seconds in two of them."""

    began: float
    enrolled: float = 0
    killed: float = 0
    restarted: float = 0
    ended: float = 0
    steady_cpu: float = 0
    restarted_cpu: float = 0


async def run(
    server: Server, world: World, options: argparse.Namespace
) -> tuple[list[Device], Timeline]:
    times = Timeline(time.monotonic())
    async with asyncio.TaskGroup() as lives:
        devices = await enrol(world, options.devices, lives)
        times.enrolled, cpu_before = time.monotonic(), cpu_seconds(server.process)
        print(f"all have enrolled in {times.enrolled - times.began:.0f} s", file=sys.stderr)

        await asyncio.sleep(options.seconds)
        times.killed, times.steady_cpu = time.monotonic(), cpu_seconds(server.process) - cpu_before
        server.kill()
        await asyncio.sleep(OUTAGE_SECONDS)
        await asyncio.to_thread(server.launch)
        times.restarted = time.monotonic()

        await asyncio.sleep(options.seconds_after_restart)
        times.ended, times.restarted_cpu = time.monotonic(), cpu_seconds(server.process)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
    world.proxy.close()
    return devices, times


def judge_rounds(
    world: World, job: str, times: Timeline, clients: dict[int, int], cohort: int
) -> Iterator[Finding]:
    steady = Stretch.within(world, job, times.enrolled, times.killed)
    rounds = Stretch.within(world, job, times.enrolled, times.ended).rounds
    short = [number for number in rounds if clients[number] < cohort]
    value = f"{len(rounds) - len(short)} of {len(rounds)}"
    if short:
        value += f"; not {short}, and the server was killed in {steady.rounds.stop}"
    yield Finding("full rounds", value, "all", not short)
    slowdown = steady.round_seconds() / world.training_seconds
    yield Finding("a round, over the longest training", f"{slowdown:.2f}")
    yield judge_load("check-ins for each place", world, steady, cohort)
    after = Stretch.within(world, job, times.restarted, times.ended)
    yield judge_load("the same after the restart", world, after, cohort)


def judge_server(world: World, times: Timeline, most_mib: float) -> Iterator[Finding]:
    steady = sum(times.enrolled <= at < times.killed for at, _ in world.check_ins)
    usual = steady / (times.killed - times.enrolled)
    yield Finding("check-ins in a second", f"{usual:.0f}")

    # Those who woke during the outage come on top, each once. Anything more is a stampede.
    span = Stretch.within(world, JOBS[0], times.enrolled, times.killed).round_seconds()
    before = busiest(world, times.enrolled, times.killed, span) / usual
    after = busiest(world, times.restarted, times.ended, span) / usual
    most = 1.25 + (times.restarted - times.killed) / span
    yield Finding("the busiest round's time, over that", f"{before:.2f}")
    yield Finding("the same after the restart", f"{after:.2f}", f"<= {most:.2f}", after <= most)

    later = sum(at >= times.restarted for at, _ in world.check_ins)
    cost = f"{1000 * times.steady_cpu / steady:.2f}; {1000 * times.restarted_cpu / later:.2f}"
    yield Finding("ms of server CPU for a check-in, with tasks; after the restart", cost)
    yield Finding("server's peak MiB", f"{most_mib:.0f}", f"< {MOST_MIB}", most_mib < MOST_MIB)


def measure(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    world = World(Proxy(server.port), server.invitation, options.training_seconds)
    devices, times = asyncio.run(run(server, world, options))
    names = len({device.name for device in devices})
    yield Finding("identities", f"{names}", f"{options.devices}", names == options.devices)
    yield Finding("enrolments in a second", f"{names / (times.enrolled - times.began):.0f}")
    for job in JOBS:
        for finding in (
            *judge_rounds(world, job, times, server.clients_by_round(job), options.cohort),
            *judge_fairness(
                world, devices, Stretch.within(world, job, times.enrolled, times.ended)
            ),
        ):
            yield replace(finding, what=f"{job}: {finding.what}")
    server.kill()
    yield from judge_server(world, times, server.most_mib)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--devices", type=int, default=100_000)
    parser.add_argument("--cohort", type=int, default=300, help="of each job")
    parser.add_argument("--training-seconds", type=float, default=2)
    parser.add_argument("--seconds", type=float, default=120, help="from enrolment to the restart")
    parser.add_argument("--seconds-after-restart", type=float, default=40)
    options = parser.parse_args()

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # A pass over so many devices would hold all of them up, and then release a crowd.
    with Server(options.build) as server:
        server.set_up(options)
        findings = list(measure(server, options))
    print("| | Measured | Target |\n|---|---|---|")
    for finding in findings:
        verdict = "" if finding.is_met else ": MISSED"
        print(f"| {finding.what} | {finding.value} | {finding.target}{verdict} |")
    return 0 if all(finding.is_met for finding in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
