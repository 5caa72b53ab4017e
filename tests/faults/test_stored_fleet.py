"""What tests/samples/make_fleet.py has stored opens whole."""

import shutil

import pytest
from clients import deliver
from harness import ROOT
from submitting import model_of, states, status_of

import fedpress


def test_submitted_jobs_enrolments_and_published_models_go_on(site):
    shutil.copytree(ROOT / "tests/samples/fleet-1", site.folder, dirs_exist_ok=True)
    server = site.serve()
    assert states(site) == {"main": "running", "side": "stopped"}

    def device(folder):
        options = {"server": server.address, "state_dir": site.folder / folder, "job": "*"}
        return fedpress.Client(site.folder / "invite.toml", **options)

    with device("device") as stored:
        assert list(stored.fetch_model(job="side")["w"]) == [1] * 3
        assert deliver(stored, 5).accepted
    assert list(site.model_after(2)["w"]) == [10] * 4
    assert site.round(2)["participants"][0]["name"] == site.round(1)["participants"][0]["name"]
    assert list(model_of(site, "side", 2)["w"]) == [2] * 3
    assert status_of(site, "side")["published_round"] == 1

    device("second").fetch_model(job="main")  # The invitation's last use.
    with pytest.raises(fedpress.Error, match="invitation"):
        device("third").fetch_model(job="main")
