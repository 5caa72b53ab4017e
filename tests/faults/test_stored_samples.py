"""What each released format stored still opens, whole."""

import shutil

import numpy as np
import pytest
from clients import deliver, join
from harness import ROOT
from safetensors.numpy import load_file
from sample_jobs import BUDGET_STEP

import fedpress

pytestmark = pytest.mark.parametrize(
    "sample", sorted(ROOT.glob("tests/samples/format-*")), ids=lambda path: path.name
)


def test_a_job_goes_on_from_its_state_and_a_clients(site, sample, caplog):
    shutil.copytree(sample, site.folder, dirs_exist_ok=True)
    assert [entry["clients"] for entry in site.status()["history"]] == [2, 2]
    # The largest half of each step and its residual: 3 and 4, then twice 2 and 4.
    assert site.model_after(2)["w"].tolist() == [0, 4, 3, 8] * 4
    server = site.serve()
    assert "the spool has 1 update" in server.log()
    with join(server, "b", state_dir=site.folder / "client") as client:
        assert client.next_task().round == 4  # It has delivered the update that it had kept.
    model = site.model_after(3)
    assert model["w"].tolist() == [0, 4, 9, 12] * 4
    assert (model["count"], model["base"].tolist()) == (8, [1, 1])
    assert model["whole"].tolist() == [1, 2, 3, 4] * 4
    assert deliver(join(server)).accepted
    assert "damaged" not in caplog.text
    assert "patches failed" not in server.log()


def test_a_client_goes_on_from_the_model_that_it_holds(site, sample):
    shutil.copytree(sample, site.folder, dirs_exist_ok=True)
    next(site.folder.glob("client/job-*/update")).unlink()
    with join(site.serve(), "b", state_dir=site.folder / "client") as client:
        task = client.next_task()
        assert (task.round, task.download_bytes) == (3, 0)
        assert task.weights["w"].tolist() == [0, 4, 3, 8] * 4
        assert task.weights["whole"] == pytest.approx([1, 2, 3, 4] * 4, abs=1e-6)
        assert (task.weights["count"], task.weights["base"].tolist()) == (7, [1, 1])


def test_a_kept_update_gives_its_residual(site, sample):
    if sample.name == "format-1":
        pytest.skip("it kept only the residual itself")
    shutil.copytree(sample / "quantized", site.folder, dirs_exist_ok=True)
    assert site.model_after(1)["w"].tolist() == [0, 4, 8, 28]  # Of 0, 5, 7 and 28.
    server = site.serve("--set", "compression.upload=quant:bits=8")
    with join(server, state_dir=site.folder / "client") as client:
        assert deliver(client).accepted
    assert site.model_after(2)["w"] == pytest.approx([0, 5, 7, 28], abs=0.01)


def test_a_job_under_a_budget_goes_on_with_its_patches_and_residuals(site, sample):
    if sample.name == "format-1":
        pytest.skip("it had no budgets")
    shutil.copytree(sample / "budget", site.folder, dirs_exist_ok=True)
    assert site.model_after(4)["w"] != pytest.approx(4 * BUDGET_STEP, abs=0.02)
    server = site.serve()
    with join(server, "idle", state_dir=site.folder / "idle") as client:
        task = client.next_task()
        assert task.download_bytes < 1000
        assert task.weights["w"] == pytest.approx(4 * BUDGET_STEP, abs=1.5)
        task.give_back()
    with join(server, state_dir=site.folder / "client") as client:
        for _ in range(6):
            deliver(client)
    assert site.model_after(10)["w"] == pytest.approx(4 * BUDGET_STEP, abs=0.02)
    assert "patches failed" not in server.log()


def test_credentials_open(sample):
    fedpress.Client(sample / "credentials.toml").close()


def test_encoded_tensors_decode_to_the_same_bits(sample):
    files = list(sample.glob("*.encoded"))
    assert len(files) >= 9
    for file in files:
        expected = load_file(file.with_suffix(".decoded"))["w"]
        assert np.array_equal(fedpress.decode(file.read_bytes()), expected)
