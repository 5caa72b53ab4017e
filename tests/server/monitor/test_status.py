import csv
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from clients import deliver, join
from harness import BUILD, WITH_MONITOR, fetch, scrape, wait_for


def test_the_csv_has_the_history_and_no_formula(site):
    server = site.serve_plainly(None, "rounds = 3")
    client = join(server)
    deliver(client, metrics={"=1+1": -2.5, "a,b; =cmd()": 1e-300})
    deliver(client, examples=0)
    deliver(client, examples=7, metrics={"=1+1": 0.1})
    site.round(3)
    text = site.run("status", "job.toml", "--csv")
    rows = list(csv.DictReader(text.splitlines()))
    for row, entry in zip(rows, site.status()["history"], strict=True):
        for key in ["round", "clients", "examples", "bytes_up", "bytes_down", "seconds"]:
            assert float(row[key]) == entry[key]
        assert row["failure"] == entry.get("failure", "")
    assert [row["metrics.=1+1"] for row in rows] == ["-2.5", "", "0.1"]
    for separator in ",;":
        cells = [cell for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        assert [cell for cell in cells if re.match(r"\s*([=+@]|-\D)", cell)] == []


def test_watch_follows_the_job_to_its_end_in_a_pipe_and_on_a_terminal(site):
    server = site.serve_plainly(None, "rounds = 4")
    piped = site.start("status", "job.toml", "--watch")
    screen, terminal = pty.openpty()
    command = [BUILD / "fedpress", "status", "job.toml", "--watch"]
    with subprocess.Popen(command, cwd=site.folder, stdout=terminal) as watcher:
        shown = os.read(screen, 1000)
        client = join(server)
        deliver(client)
        wait_for(lambda: "[#####---------------] 1/4 running: round 2 is waiting" in piped.log())
        for _ in range(3):
            deliver(client)
        while b"4/4 finished" not in shown:
            shown += os.read(screen, 1000)
        assert piped.wait(60) == watcher.wait(60) == 0
    assert re.findall(r"^round (\d)/4", piped.log(), re.MULTILINE) == list("1234")
    assert "\033" not in piped.log()
    assert shown.count(b"\n") == 5  # The bar is drawn over itself.
    os.close(screen)
    os.close(terminal)


def test_every_sum_of_traffic_has_the_downloads_of_evaluations(site):
    model = {"w": np.random.default_rng(0).standard_normal(50_000, np.float32)}
    job = "rounds = 2\n[evaluation]\nevery = 1\nclients = 1"
    server = site.serve_plainly(model, job, flags=WITH_MONITOR)
    transfers = {}

    def count(progress):
        transfers[task.round, task.kind, progress.direction] = progress.bytes_done

    for task in join(server, kinds=["train", "evaluate"], progress=count):
        trained = {"w": task.weights["w"] * 0.9}
        task.submit(trained if task.kind == "train" else None, examples=1)
    moved, plain = sum(transfers.values()), 6 * model["w"].nbytes

    shown = re.search(r"traffic: (\S+) kB instead of (\S+) MB", site.run("status", "job.toml"))
    assert [float(shown[1]) * 1e3, float(shown[2]) * 1e6] == pytest.approx([moved, plain], rel=0.01)
    dashboard = json.loads(fetch(f"{server.monitor}/dashboard/data")[1])
    assert dashboard["traffic"] == {"bytes": moved, "uncompressed_bytes": plain}
    metrics = scrape(server.monitor).items()
    for family, total in {"fedpress_bytes": moved, "fedpress_uncompressed_bytes": plain}.items():
        assert sum(value for name, value in metrics if name.startswith(family)) == total
    rows = csv.DictReader(site.run("status", "job.toml", "--csv").splitlines())
    cells = [(name, int(cell)) for row in rows for name, cell in row.items() if "bytes" in name]
    assert sum(size for name, size in cells if "uncompressed" in name) == plain
    assert sum(size for name, size in cells if "uncompressed" not in name) == moved
    for entry in site.status()["history"]:
        assert entry["bytes_down"] == transfers[entry["round"], "train", "download"]
        assert entry["evaluation"]["uncompressed_bytes_down"] == model["w"].nbytes


def test_names_that_change_in_every_round_swell_neither_the_csv_nor_the_dashboard(site):
    server = site.serve_plainly(None, "clients_per_round = 3", flags=WITH_MONITOR)
    clients = [join(server, name) for name in "abc"]

    def run_round(number):
        for client, prefix in zip(clients, ["steady", "usual", f"once-{number}"], strict=True):
            deliver(client, metrics={f"{prefix}-{i}": i for i in range(200)} | {"loss": number})
        site.round(number)
        command = [BUILD / "fedpress", "status", "job.toml", "--csv"]
        return subprocess.run(command, cwd=site.folder, capture_output=True, text=True, check=True)

    assert run_round(1).stderr == ""
    *_, printed = [run_round(number) for number in range(2, 5)]
    columns = [name for name in printed.stdout.split("\n")[0].split(",") if "metrics." in name]
    assert len(columns) == 401
    assert not any("once" in name for name in columns)
    assert "only the 401 commonest of 1201 training metrics" in printed.stderr
    assert len(site.round(4)["metrics"]) == 601

    history = json.loads(fetch(f"{server.monitor}/dashboard/data")[1])["history"]
    assert [len(entry["metrics"]) for entry in history] == [8] * 4
    assert [entry["metrics"]["loss"] for entry in history] == [1, 2, 3, 4]
