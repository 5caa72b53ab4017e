"""Writes jobs that this build has stopped halfway, with the kinds of state that 0.1 did not have.

Usage: PYTHONPATH=build/python:tests/support python tests/samples/make_halfway.py FOLDER

Like the other samples they are never changed. tests/faults/test_stored_halfway.py resumes them.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest
from clients import Crowd, join
from harness import wait_for
from proxy import UP, Proxy
from sample_jobs import (
    EXAMPLES,
    FIRST,
    INSISTING,
    LARGE,
    LOSSLESS,
    change,
    drawn_among,
    make_sample,
    serve,
)

import fedpress


def transfers(site):
    """The upload of "a" is cut off, the download of "b" in "w", and that of "c" in "base"."""
    job = f"clients_per_round = 3\n{LOSSLESS}[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    server = serve(site, job, model={"base": -LARGE, "w": LARGE})

    def download(name, size):
        def stop(progress):
            if progress.bytes_done > size:
                raise InterruptedError

        client = join(server, name, state_dir=site.folder / name, progress=stop)
        with client, pytest.raises(InterruptedError):
            client.next_task(timeout=60).fetch(timeout=60)

    download("b", 1.4 * LARGE.nbytes)
    download("c", 0.4 * LARGE.nbytes)
    with Proxy(server.address) as link, join(link, "a", state_dir=site.folder / "a") as client:
        task = client.next_task(timeout=60)
        weights = task.weights | {"w": task.weights["w"] * 2}
        link.hold = lambda direction: direction == UP and link.moved[UP] > 0.8 * LARGE.nbytes
        with contextlib.suppress(fedpress.Error):
            task.submit(weights, examples=1, timeout=5)
        server.kill()
    for pattern in ["state/*/.*.bookmark", "b/job-*/download", "c/frozen/*.partial"]:
        assert any(site.folder.glob(pattern)), pattern


def sums(site):
    """A secure round with summed reports, and a pause in the audit log."""
    privacy = "[privacy]\nsecure_aggregation = true\nbits = 16"
    server = serve(site, f"clients_per_round = 4\n{LOSSLESS}{privacy}")
    with Crowd() as crowd:
        for name, examples in EXAMPLES.items():
            client = join(server, name, state_dir=site.folder / name, **INSISTING)
            crowd.deliver(client, change(name, 1), examples=examples, metrics={"loss": ord(name)})
        assert site.model_after(1)["w"].shape == FIRST.shape
    site.run("pause", "job.toml")
    for pattern in ["state/FEWEST_IN_SUM", "state/host/audit.jsonl", "a/job-*/terms"]:
        assert any(site.folder.glob(pattern)), pattern


def draws(site):
    """The second round of a sampled job is open, and drawn.txt names the clients that it drew."""
    privacy = "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\nsampling_rate = 0.5"
    server = serve(site, f"round_timeout = '2s'\n{LOSSLESS}{privacy}")
    wait_for(lambda: drawn_among(server) is not None and site.status()["round"] > 0)
    site.edit_job("'2s'", "'1h'")
    server.kill()
    server.wait()
    (site.folder / "drawn.txt").write_text(" ".join(drawn_among(site.serve())))
    assert (site.folder / "state/DRAWS_AHEAD").exists()


samples = Path(sys.argv[1]).resolve()
for recipe in [transfers, sums, draws]:
    make_sample(recipe, samples / recipe.__name__)
# Only a transfer of several frames can be cut halfway, and its values repeat.
shutil.make_archive(samples / "transfers", "xztar", samples / "transfers")
shutil.rmtree(samples / "transfers")
