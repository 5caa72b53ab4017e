"""What a round costs a server process, measured from outside, in the same way for every server."""

import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil
from workload import Work

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # User and system.
    megabytes: float
    peak_mib: float  # Resident, mapped files included, since the process began.
    threads: float  # The most at the start of any round, or while clients wait.

    @classmethod
    def median(cls, costs: Sequence["Cost"]) -> "Cost":
        return cls(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def loopback_bytes() -> int:
    """In both directions, with TLS, TCP and IP."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def cpu_seconds(process: Process) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def proc_figure(pid: int, file: str, name: str) -> int:
    """The number after "NAME:" in /proc/PID/FILE."""
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(re.findall(rf"^{name}:\s+(\d+)", text, re.MULTILINE)[0])


def peak_mib(process: Process) -> float:
    return proc_figure(process.pid, "status", "VmHWM") / 1024


def count_threads(process: Process) -> int:
    return psutil.Process(process.pid).num_threads()


def count_connections(process: Process) -> int:
    connections = psutil.Process(process.pid).net_connections("tcp")
    return sum(connection.status == psutil.CONN_ESTABLISHED for connection in connections)


def check_alive(processes: Sequence[Process], log: Path) -> None:
    """The first is the server, which may not even end well."""
    if processes[0].poll() is not None or any(process.poll() for process in processes):
        raise RuntimeError(f"a process has failed; the server said:\n{log.read_text()}")


def await_line(log: Path, pattern: str, processes: Sequence[Process]) -> re.Match[str]:
    """Raises if one of the processes fails first."""
    text = ""
    with log.open() as stream:
        while not (found := re.search(pattern, text := text + stream.read())):
            check_alive(processes, log)
            time.sleep(0.005)
    return found


def measure(
    work: Work,
    log: Path,
    processes: Sequence[Process],
    count_bytes: Callable[[], int] = loopback_bytes,
) -> Cost:
    """The mean of the rounds after the warm-up.

    The first process is the server. It logs "round N/" when a round ends, and outlives the last.
    """
    server = processes[0]

    def counters_after(number: int) -> tuple[float, ...]:
        await_line(log, f"round {number}/" if number > 0 else "listening on", processes)
        return time.monotonic(), cpu_seconds(server), count_bytes() / 1e6

    before = counters_after(work.warm_up)
    threads = 0
    after = before
    for number in range(work.warm_up + 1, work.all_rounds + 1):
        threads = max(threads, count_threads(server))
        after = counters_after(number)
    seconds, cpu, megabytes = ((b - a) / work.rounds for a, b in zip(before, after, strict=True))
    return Cost(seconds, cpu, megabytes, peak_mib(server), threads)
