"""Runs one system behind shaped links, until its model has the wanted accuracy."""

import asyncio
import math
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from subprocess import DEVNULL, check_call

import demo_task
from local_job import LocalJob
from safetensors.numpy import load_file, save_file

from wan import task
from wan.link import Link, Shape
from wan.report import Run
from wan.systems import System


def score(folder: Path, number: int, fedpress: Path | None) -> float:
    file = folder / f"{number}.safetensors"
    if fedpress:
        export = [str(fedpress), "export", "job.toml", f"--round={number}", f"--output={file}"]
        check_call(export, cwd=folder, stdout=DEVNULL)
    while not file.exists():
        time.sleep(0.05)
    return 100 * demo_task.accuracy(load_file(file))


async def follow(
    job: LocalJob, links: list[Link], fedpress: Path | None, target: float, most_seconds: float
) -> Run:
    """The clock starts when the last client's first download does, so no start-up counts.

    Models are scored on the side, by a process that yields the cores to those being timed.
    """
    began = math.inf
    seconds: list[float] = []
    megabytes: list[float] = []
    scores = []
    with ProcessPoolExecutor(1, get_context("spawn"), os.nice, (19,)) as scorer:
        while time.monotonic() < began + most_seconds:
            await asyncio.sleep(0.02)
            job.check_alive()
            began = max(link.model_began or math.inf for link in links)
            if f"round {len(seconds) + 1}/" in job.log.read_text():
                seconds.append(time.monotonic() - began)
                megabytes.append(sum(link.up.bytes + link.down.bytes for link in links) / 1e6)
                scores.append(scorer.submit(score, job.folder, len(seconds), fedpress))
            if any(each.result() >= target for each in scores if each.done()):
                break
        job.end_processes()
        accuracy = []
        for each in scores:
            accuracy.append(each.result())
            if accuracy[-1] >= target:
                break
        scorer.shutdown(cancel_futures=True)
    rounds = len(accuracy)
    return Run(seconds[:rounds], megabytes[:rounds], accuracy, max(accuracy, default=0) >= target)


async def race(build: Path, system: System, shape: Shape, target: float, minutes: float) -> Run:
    links = [Link(shape, f"{os.environ['WAN_SEED']} {k}") for k in range(task.CLIENTS)]
    running = [asyncio.create_task(link.run()) for link in links]
    with LocalJob(build) as job:
        os.environ["WAN_FOLDER"] = str(job.folder)
        save_file(task.first_model(), job.folder / "first.safetensors")
        system.start(job, links)
        fedpress = None if system.package else build / "fedpress"
        run = await follow(job, links, fedpress, target, 60 * minutes)
    for link in running:
        link.cancel()
    return run
