import shutil
import signal

import numpy as np
import pytest
from clients import deliver, join
from harness import BUILD, ROOT, WITH_MONITOR, both_doors, scrape, wait_for
from submitting import audit_log, status_of, submit

import fedpress

MODEL = {"w": np.zeros(4)}


@both_doors
def test_sighup_restarts_only_the_job_that_has_changed_and_loses_no_update(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 3\nconfig.rate = 1")
    submit(site, "side")
    assert deliver(join(server, "a"), 2).accepted
    out = join(server, "b").next_task(timeout=60)
    trained = {"w": out.weights["w"] + 4}

    site.edit_job(
        "clients_per_round = 3\nconfig.rate = 1", "clients_per_round = 2\nconfig.rate = 2"
    )
    server.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded: restarted job Büro 1\n" in server.log())
    assert out.submit(trained, examples=1, timeout=60).accepted
    assert site.model_after(1)["w"][0] == 3
    assert join(server, "a").next_task(timeout=60).config == {"rate": 2}
    assert (audit_log(site)[-1]["who"], audit_log(site)[-1]["action"]) == ("SIGHUP", "reload")
    assert site.run("reload", "job.toml") == "Reloaded: nothing has changed.\n"


def test_a_bad_file_changes_nothing(site):
    server = site.serve_plainly(MODEL, "config.rate = 1", flags=WITH_MONITOR)
    job = site.folder / "job.toml"
    good = job.read_text()
    changed = good.replace("rate = 1", "rate = 2")
    for text, words in [
        (changed + "[limits\n", "job.toml:"),
        (changed + "roundz = 3\n", "unknown key"),
        (changed + "[[layer]]\nmatch = 'w'\nrole = 'buffer'\n", "now buffer"),
        (changed + "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\n", "privacy"),
        (changed + "[limits]\nconnections = 5\n", "only a restart can change limits.connections"),
        (changed + "name = 'other'\n", "only a restart can change job.name"),
        ("", "job.model"),
    ]:
        job.write_text(text)
        before = len(server.log())
        server.send_signal(signal.SIGHUP)
        wait_for(lambda before=before: "the reload has failed" in server.log()[before:])
        assert words in server.log()[before:]
    assert scrape(server.monitor)["fedpress_reload_failed"] == 1
    assert join(server).next_task(timeout=60).config == {"rate": 1}
    assert len(list((site.folder / "state").glob("epoch-*"))) == 1
    job.write_text(good)
    site.run("reload", "job.toml")
    assert scrape(server.monitor)["fedpress_reload_failed"] == 0


def test_admins_change_without_a_restart_of_any_job(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job="clients_per_round = 1\n[tls]\nadmins = ['admin', 'old']")
    server = site.serve()
    site.run("enroll", "job.toml", "old", "--admin", "-o", "old.toml", "--server", server.address)
    site.run("jobs", "old.toml")
    site.edit_job("'old'", "'new'")
    site.run("enroll", "job.toml", "new", "--admin", "-o", "new.toml", "--server", server.address)
    site.run("jobs", "new.toml", code=1)
    assert site.run("reload", "old.toml") == "Reloaded: changed tls.admins.\n"
    site.run("jobs", "new.toml")
    site.run("jobs", "old.toml", code=1)

    site.run("enroll", "job.toml", "a", "-o", "a.toml", "--server", server.address)
    site.edit_job("'new']", "'old']\n[[tls.client]]\nname = '{cn}'\nca = 'missing.crt'")
    assert "missing.crt" in site.run("reload", "new.toml", code=1)
    site.run("jobs", "new.toml")
    assert deliver(fedpress.Client(site.folder / "a.toml")).accepted


def test_a_client_that_is_taken_off_the_list_loses_its_open_task(site):
    server = site.serve_plainly(MODEL, "[selection]\nclients = ['a', 'b']")
    task = join(server, "b").next_task(timeout=60)
    trained = {"w": task.weights["w"] + 1}
    site.edit_job("['a', 'b']", "['a']")
    site.run("reload", "job.toml")
    with pytest.raises(fedpress.Error, match=r"selection\.clients"):
        task.submit(trained, examples=1, timeout=60)
    assert site.status()["round"] == 0


def test_a_change_that_fails_only_when_the_job_opens_is_taken_back_whole(site):
    shutil.copy(next(BUILD.glob("**/libsign_codec.so")), site.folder / "sign.so")
    plugins = [ROOT / "build/libsign_codec.so"]  # Python cannot load one that has the sanitizers.
    signed = "[compression]\nplugins = 'sign.so'\nupload = 'sign'\nmin_elements = 1\n"
    server = site.serve_plainly(MODEL, "name = 'z'\nclients_per_round = 2\n" + signed)
    submit(site, "a", "rounds = 5")
    assert deliver(join(server, plugins=plugins), 1).accepted
    (submitted,) = site.folder.glob("state/host/jobs/*/job.toml")
    submitted.write_text(submitted.read_text().replace("rounds = 5", "rounds = 6"))
    site.edit_job(signed, "[submissions]\nmax_jobs = 1\n")
    assert "job z: " in site.run("reload", "job.toml", code=1)
    assert status_of(site, "a")["rounds"] == 5
    submit(site, "b")
    assert deliver(join(server, "b", plugins=plugins), 1).accepted
