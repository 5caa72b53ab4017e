"""Writes a sample of what a fleet's server and its devices store, as this build writes it.

Usage: PYTHONPATH=build/python:tests/support python tests/samples/make_fleet.py FOLDER

Like the other samples it is never changed, and its keys guard nothing.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from clients import deliver
from harness import Site
from submitting import model_of, submit

import fedpress

JOB = """name = "main"
clients_per_round = 1
[tls]
admins = ["admin"]
[enrolment]
certificate_lifetime = "365d"
renewal_grace = "3650d"
"""

site = Site(Path(sys.argv[1]).resolve())
site.folder.mkdir()
fedpress.save({"w": np.zeros(4)}, site.folder / "model.safetensors")
site.run("init", ".", "--model", "model.safetensors")
site.write_job(job=JOB)
server = site.serve()
address = ["--server", server.address]
site.run("invite", "job.toml", "-o", "invite.toml", "--uses=2", "--days=3000", *address)
submit(site, "side", "[publish]\nmodel = 'picked'")
with fedpress.Client(
    site.folder / "invite.toml", state_dir=site.folder / "device", job="*"
) as device:
    site.run("pause", "job.toml")
    for _ in range(2):
        assert deliver(device, 1).accepted
    model_of(site, "side", 2)
    site.run("publish", "job.toml", "--job=side", "--round=1")
    device.fetch_model(job="side")
    site.run("stop", "job.toml", "--job=side")
    site.run("resume", "job.toml")
    assert deliver(device, 5).accepted
    site.round(1)
server.terminate()
server.wait()
shutil.rmtree(site.folder / "side")
for litter in ["0.log", "export.safetensors", "audit.jsonl", "LOCK", "live.json"]:
    for file in site.folder.rglob(litter):
        file.unlink()
