"""Jobs that tests submit to a running server."""

import json

import numpy as np
from harness import wait_for
from safetensors.numpy import load_file, save_file


def write_job(site, name, job="", model=None):
    """Makes a job in a folder of its name. Its rounds have one client unless `job` says more."""
    folder = site.folder / name
    folder.mkdir(exist_ok=True)
    save_file(model or {"w": np.zeros(3)}, folder / "first.safetensors")
    clients = "" if "clients_per_round" in job else "clients_per_round = 1\n"
    (folder / "job.toml").write_text(f"[job]\nmodel = 'first.safetensors'\n{clients}{job}\n")
    return folder / "job.toml"


def submit(site, name, job="", model=None, admin="job.toml", flags=(), code=0):
    path = write_job(site, name, job, model)
    return site.run("submit", path, "--credentials", admin, *flags, code=code)


def states(site, admin="job.toml"):
    return {job["name"]: job["state"] for job in json.loads(site.run("jobs", admin, "--json"))}


def status_of(site, name, admin="job.toml"):
    return json.loads(site.run("status", admin, "--job", name, "--json"))


def model_of(site, name, number, admin="job.toml"):
    wait_for(lambda: status_of(site, name, admin)["round"] >= number)
    site.run("export", admin, "--job", name, "--round", number, "-o", "export.safetensors")
    return load_file(site.folder / "export.safetensors")


def folder_of(site, name):
    (folder,) = (site.folder / "state/host/jobs").glob(f"{name}-*")
    return folder


def audit_log(site):
    lines = (site.folder / "state/host/audit.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]
