"""Each package makes a key, enrols and renews against the real server."""

import base64
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from clients import deliver
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from devices import CROSS, NODE, QUICK, each, tasks_in
from enrolling import der_of, device_name, fields_of, name_in, user_name
from providers import APP, ScriptedProvider

pytestmark = pytest.mark.edge

SIGN_IN = Path(__file__).parent / "sign_in"
MODEL = {"w": np.zeros(13, np.float32)}
STEP = (np.arange(13) - 6) / 1024  # What a probe adds.


def invite(site, door, *flags, file="invite.toml"):
    site.run("invite", "job.toml", "-o", file, "--server", door.url, *flags)
    return site.folder / file


@each(*QUICK, *CROSS)
def test_an_app_enrols_once_and_is_the_same_device_after_it_dies(site, open_door, device, name):
    door = open_door(MODEL, job={"rounds": 2})
    invitation = invite(site, door)
    probe = device.start_probe(site, invitation, "state ü", round_to_die_in=2)
    assert probe.wait(120) == 3, probe.log()
    if name != "chromium":  # Its folder is the browser's.
        held = site.folder / "state ü/identity/certificate.toml"
        held.write_text(re.sub(r"obtained_at = \d+", "obtained_at = 0", held.read_text()))
    probe = device.start_probe(site, invitation, "state ü")
    assert probe.wait(120) == 0, probe.log()
    assert tasks_in(probe.log())[0][:2] == (2, 1)
    assert site.model_after(2)["w"] == pytest.approx(2 * STEP)
    [enrolled] = re.findall(r"enrolled (\S+)", door.server.log())
    assert site.round(2)["participants"][0]["name"] == enrolled
    if name != "chromium":
        key = serialization.load_pem_private_key(held.with_name("key.pem").read_bytes(), None)
        assert re.findall(r"renewed (\S+),", door.server.log()) == [device_name(key.public_key())]

    probe = device.start_probe(site, invitation, "another")
    assert probe.wait(120) == 1
    assert "is used up" in probe.log()


@each("jvm", "node")
def test_an_app_enrols_by_its_sign_in_with_a_key_in_its_keystore(site, open_door, device, name):
    with ExitStack() as cleanup:
        provider = ScriptedProvider(cleanup)
        door = open_door(enrolment={"provider": [{"issuer": provider.issuer, "audience": APP}]})
        if name == "jvm":
            program, *arguments = [*device.java, SIGN_IN / "SignIn.java"]
        else:
            program, *arguments = [NODE, shutil.copy(SIGN_IN / "sign_in.js", device.folder)]
        arguments += [invite(site, door, "--sign-in"), "app", provider.token()]
        printed = site.run(*arguments, program=program, env=device.environment)
    chain = fields_of(site.folder / "app/identity/certificate.toml")["certificate"]
    certificate = x509.load_pem_x509_certificate(chain.encode())
    assert name_in(certificate) == user_name(provider.issuer, "u1")
    assert der_of(certificate.public_key()) == base64.b64decode(printed)


def test_enrolled_apps_of_all_kinds_mask_with_each_other(site, open_door, device_named):
    privacy = {"secure_aggregation": True, "bits": 16, "range": 0.5}
    door = open_door(MODEL, job={"rounds": 1, "clients_per_round": 5}, privacy=privacy)
    invitation = invite(site, door, "--uses", 4)
    probes = [device_named(name).start_probe(site, invitation, name) for name in QUICK]
    assert deliver(door.client("python", via=door.grpc)).accepted
    for probe in probes:
        assert probe.wait(120) == 0, probe.log()
    assert site.model_after(1)["w"] == pytest.approx(0.8 * STEP, abs=1e-4)


@each("linux-x86_64")
def test_a_client_masks_with_no_device_of_another_jobs_authority(site, open_door, device):
    door = open_door(MODEL, job={"clients_per_round": 3}, privacy={"secure_aggregation": True})
    site.run("init", "other", "--model", "model.safetensors")
    invitation = invite(site, door, "--uses", 3)
    wary = site.folder / "wary.toml"
    wary.write_text(f"peer_ca_file = 'other/tls/ca.crt'\n{invitation.read_text()}")
    probes = [device.start_probe(site, file, "") for file in (wary, invitation, invitation)]
    assert probes[0].wait(60) == 1
    assert "is no client of an authority in peer_ca" in probes[0].log()
