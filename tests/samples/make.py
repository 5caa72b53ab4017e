"""Writes a sample of everything that users store, as this build writes it.

Usage: PYTHONPATH=build/python:tests/support python tests/samples/make.py FOLDER

A sample is made once, when its format is new, and is never changed: every later release must open
it. Its keys guard nothing.
"""

import sys
from pathlib import Path

import numpy as np
from clients import deliver, join
from harness import Site
from sample_jobs import BUDGET_STEP

import fedpress

JOB = """rounds = 4
clients_per_round = 2
[compression]
min_elements = 1
download = "none"
upload = "topk:rate=0.5"
patch = "fp16"
[[layer]]
match = "whole"
download = "quant"
patch = ""
[[layer]]
match = "base"
role = "frozen"
"""
STEP = np.array([1, 2, 3, 4] * 4, np.float32)

site = Site(Path(sys.argv[1]).resolve())
site.folder.mkdir()
model = {"w": np.zeros(16, np.float32), "base": np.ones(2, np.float16), "count": np.array(7)}
model["whole"] = STEP
fedpress.save(model, site.folder / "model.safetensors")
site.run("init", ".", "--model", "model.safetensors")
site.run("enroll", "job.toml", "a", "-o", "credentials.toml")
server = site.serve_plainly(None, JOB)
first, second = join(server), join(server, "b", state_dir=site.folder / "client")
for _ in range(2):
    deliver(first, STEP)
    deliver(second, STEP)
deliver(first, STEP)
task = second.next_task()
trained = {"w": task.weights["w"] + STEP, "count": 8, "whole": task.weights["whole"]}
server.terminate()
server.wait()
try:
    task.submit(trained, examples=1, timeout=0.5)
except fedpress.Error:
    second.close()  # Its folder has the update.

site.edit_job(server.address, "127.0.0.1:0")

# Under `quant` the client keeps its last update, and makes the residual of that.
quantized = Site(site.folder / "quantized")
quantized.folder.mkdir()
codecs = "[compression]\nmin_elements = 1\ndownload = 'none'\nupload = 'quant:bits=3'"
server = quantized.serve_plainly({"w": np.zeros(4, np.float32)}, codecs)
with join(server, state_dir=quantized.folder / "client") as client:
    deliver(client, np.array([0, 5, 7, 28], np.float32))
quantized.round(1)
server.terminate()
server.wait()
quantized.edit_job(server.address, "127.0.0.1:0")

# Under a budget: four rounds that each add BUDGET_STEP, which an idle client has missed.
budget = Site(site.folder / "budget")
budget.folder.mkdir()
server = budget.serve_plainly({"w": 0 * BUDGET_STEP}, "[compression]\nbudget_bits = 1.5")
with join(server, "idle", state_dir=budget.folder / "idle") as client:
    task = client.next_task()
    task.fetch()
    task.give_back()
with join(server, state_dir=budget.folder / "client") as client:
    for _ in range(4):
        deliver(client, BUDGET_STEP)
budget.round(4)
server.terminate()
server.wait()
budget.edit_job(server.address, "127.0.0.1:0")

blob = fedpress.encode(BUDGET_STEP, "lowrank:bits=1.5")
(site.folder / "lowrank.encoded").write_bytes(blob)
fedpress.save({"w": fedpress.decode(blob)}, site.folder / "lowrank.decoded")
for codec in [
    "none",
    "quant",
    "fp16",
    "bf16",
    "threshold",
    "topk",
    "diff_sparse_quant",
    "entropy",
    "zstd",
]:
    blob = fedpress.encode(np.sin(np.arange(200, dtype=np.float32)), codec)
    (site.folder / f"{codec}.encoded").write_bytes(blob)
    fedpress.save({"w": fedpress.decode(blob)}, site.folder / f"{codec}.decoded")
for leftover in [
    *site.folder.rglob("*.log"),
    *site.folder.rglob("LOCK"),
    *site.folder.rglob("live.json"),
]:
    leftover.unlink()
