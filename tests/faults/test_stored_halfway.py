"""What tests/samples/make_halfway.py has stored goes on where it stopped."""

import json
import logging
import shutil

import numpy as np
import pytest
from clients import Crowd, join
from harness import ROOT
from proxy import UP, Proxy
from sample_jobs import EXAMPLES, FIRST, INSISTING, LARGE, change, drawn_among

SAMPLES = ROOT / "tests/samples/halfway-1"


def test_transfers_go_on_from_their_last_frame(site):
    shutil.unpack_archive(SAMPLES / "transfers.tar.xz", site.folder)
    server = site.serve()
    for name, tensors_left in [("b", 0.6), ("c", 1.6)]:
        with join(server, name, state_dir=site.folder / name) as client:
            task = client.next_task(timeout=60)
            assert task.download_bytes < tensors_left * LARGE.nbytes
            assert np.array_equal(task.weights["base"], -LARGE)
            assert np.array_equal(task.weights["w"], LARGE)
            assert task.submit(task.weights | {"w": LARGE * 2}, examples=1).accepted
    with Proxy(server.address) as link, join(link, "a", state_dir=site.folder / "a") as client:
        client.check_in()
        assert site.model_after(1)["w"] == pytest.approx(LARGE * 2, abs=1e-6)
        assert link.moved[UP] < 0.4 * LARGE.nbytes


def test_a_secure_job_keeps_its_sums_its_promise_and_its_audit_log(site, caplog):
    caplog.set_level(logging.WARNING)
    shutil.copytree(SAMPLES / "sums", site.folder, dirs_exist_ok=True)
    weights = list(EXAMPLES.values())
    loss = np.average([ord(name) for name in EXAMPLES], weights=weights)
    assert site.round(1)["metrics"] == {"loss": pytest.approx(loss)}
    assert "fewer than 3" in site.run("serve", "job.toml", "--set=job.min_clients=2", code=1)

    server = site.serve()
    assert "no record" not in server.log()
    site.run("resume", "job.toml")
    changes = [change(name, 1) + change(name, 2) for name in EXAMPLES]
    expected = FIRST + np.average(changes, axis=0, weights=weights)
    with Crowd() as crowd:
        for name, examples in EXAMPLES.items():
            client = join(server, name, state_dir=site.folder / name, **INSISTING)
            crowd.deliver(client, change(name, 2), examples=examples)
        assert site.model_after(2)["w"] == pytest.approx(expected, abs=2e-3)
    assert not caplog.text
    lines = (site.folder / "state/host/audit.jsonl").read_text().splitlines()
    assert [json.loads(line)["action"] for line in lines] == ["pause", "resume"]


def test_an_open_round_keeps_its_draw(site):
    shutil.copytree(SAMPLES / "draws", site.folder, dirs_exist_ok=True)
    server = site.serve()
    assert drawn_among(server) == (site.folder / "drawn.txt").read_text().split()
    assert "pacing starts afresh" not in server.log()
