"""What a device moves and needs to fetch distilgpt2 as it is fine-tuned, through a real server.

One client takes 4 steps of AdamW on 256 tokens in each round, with the default codecs.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from local_job import LocalJob
from meter import proc_figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import fedpress
import fedpress.torch

NAME = "distilbert/distilgpt2"
ROUNDS, STEPS, TOKENS = 4, 4, 256


def memory_rise(pids: list[int], work: Callable[[], object]) -> list[float]:
    """How far each process's resident memory has peaked above where it began, in MiB."""

    def read(field: str) -> list[int]:
        return [proc_figure(pid, "status", field) for pid in pids]

    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return [(peak - start) / 1024 for peak, start in zip(read("VmHWM"), before, strict=True)]


class Device:
    def __init__(self, job: LocalJob, name: str, **options: Any) -> None:
        self.moved = 0
        self.client = fedpress.Client(
            job.folder / job.enroll(name),
            state_dir=job.folder / f"{name}-state",
            progress=self._note,
            **options,
        )

    def _note(self, progress: fedpress.Progress) -> None:
        self.moved = progress.bytes_total

    def fetch(self, weights: dict[str, Any]) -> float:
        """Returns the megabytes of the download."""
        self.moved = 0
        self.client.find_model().fetch_into(weights)
        return self.moved / 1e6


def train(model: torch.nn.Module, task: fedpress.Task, tokens: torch.Tensor) -> None:
    fedpress.torch.load(task, model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for batch in tokens.split(TOKENS)[(task.round - 1) * STEPS : task.round * STEPS]:
        optimizer.zero_grad()
        model(batch[None], labels=batch[None]).loss.backward()
        optimizer.step()
    task.submit(model.state_dict(), examples=STEPS)


def measure(build: Path, dtype: torch.dtype, tokens: torch.Tensor) -> list[float]:
    torch.manual_seed(0)
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(NAME)
    with LocalJob(build) as job:
        first = job.folder / "first.safetensors"
        fedpress.torch.save(model.to(dtype), first)
        model.float()
        weights = {name: np.array(values) for name, values in fedpress.load(first).items()}
        size = sum(parameter.numel() for parameter in model.parameters()) * dtype.itemsize
        server = job.serve(f"rounds = {ROUNDS}\nclients_per_round = 1", server="")
        eager, slow = Device(job, "eager"), Device(job, "slow")
        whole: list[float] = []
        rise = memory_rise([os.getpid(), server.pid], lambda: whole.append(eager.fetch(weights)))
        with fedpress.Client(job.folder / job.enroll("trainer")) as trainer:
            for task in trainer:
                if task.round in (2, ROUNDS):
                    (slow if task.round == 2 else eager).fetch(weights)
                train(model, task, tokens)
        shipped = Device(job, "shipped", first_model=first)
        later = [device.fetch(weights) for device in (eager, slow, shipped)]
        exported = fedpress.load(job.folder / job.export(ROUNDS))
        if any(weights[name].tobytes() != values.tobytes() for name, values in exported.items()):
            raise RuntimeError("the published model is not the exported one")
        return [size / 1e6, *whole, *later, *rise]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    build = parser.parse_args().build
    text = " ".join(" ".join(topics.values()).split())[:40_000]
    tokens = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids[0]
    print(
        "| | Model, MB | Whole | 1 round behind | 3 rounds behind | From the first model "
        "| Device's memory, MiB | Server's |\n|---|---|---|---|---|---|---|---|"
    )
    for label, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16)]:
        figures = measure(build, dtype, tokens)
        print(f"| {label} | {' | '.join(f'{figure:.0f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
