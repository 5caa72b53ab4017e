import csv
import os
import pty
import re
import subprocess

from clients import deliver, join
from harness import BUILD, wait_for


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
