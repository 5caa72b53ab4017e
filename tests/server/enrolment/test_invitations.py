import base64
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from clients import Crowd, deliver
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from enrolling import ENROL, application, device_name, enrol, fields_of, name_in, new_key, sign
from harness import both_doors, call, wait_for
from pki import Party
from providers import base64url

import fedpress


def assert_turned_down(answer, cause):
    assert answer.status_code == 401, answer.text
    assert re.search(cause, answer.json()["message"])


@both_doors
def test_a_device_makes_its_key_enrols_and_keeps_its_name(site, make_fleet):
    fleet = make_fleet().serve()
    invitation = fleet.invite()  # The server is running, and had no enrolment until now.
    (site.folder / "tls/ca.key").unlink()
    for _ in range(2):
        with fleet.device(invitation, "a") as device:
            assert deliver(device, 1).accepted
    key_file = site.folder / "a/identity/key.pem"
    name = device_name(serialization.load_pem_private_key(key_file.read_bytes(), None).public_key())
    assert [site.round(n)["participants"][0]["name"] for n in (1, 2)] == [name, name]
    assert key_file.stat().st_mode & 0o077 == invitation.stat().st_mode & 0o077 == 0
    log = fleet.server.log()
    assert (
        len(re.findall(f"enrolled {name} by invitation .* 1 of 1 used, from 127.0.0.1", log)) == 1
    )
    assert fields_of(invitation)["invitation"][-40:] not in log

    left = fleet.certificate_in("a").not_valid_after_utc - datetime.now(UTC)
    assert timedelta(days=6.99) < left <= timedelta(days=7)
    chain = site.folder / "chain.pem"
    chain.write_text(fields_of(site.folder / "a/identity/certificate.toml")["certificate"])
    checks = ["-x509_strict", "-purpose", "sslclient", "-CAfile", site.folder / "tls/ca.crt"]
    call("openssl", "verify", *checks, "-untrusted", chain, chain)

    fleet.assert_refused(invitation, "b", "is used up: it was for 1 device")
    assert name_in(fleet.visit(fleet.invite(), "b")) != name  # Inviting needs no root key.


def test_a_crowd_and_a_crash_get_no_more_uses_than_there_are(make_fleet):
    fleet = make_fleet()
    invitation = fields_of(fleet.invite("--uses", 10))["invitation"]
    fleet.serve()
    keys = [new_key() for _ in range(30)]

    def admitted(some):
        http = fleet.http()
        with ThreadPoolExecutor(10) as pool:
            answers = pool.map(lambda key: enrol(http, key, invitation=invitation), some)
            return {answer.json()["name"] for answer in answers if answer.status_code == 200}

    first = admitted(keys[:4] * 2)
    assert first == {device_name(key.public_key()) for key in keys[:4]}
    fleet.kill()
    fleet.serve()
    everyone = admitted(keys[::-1])
    assert len(everyone) == 10
    assert first < everyone
    fleet.kill()
    fleet.serve()
    assert admitted(keys) == everyone


def test_only_a_true_invitation_with_a_proven_key_is_taken(site, make_fleet):
    fleet = make_fleet()
    text = fields_of(fleet.invite())["invitation"]
    brief = fields_of(fleet.invite("--days", 1e-9))["invitation"]
    expiry = time.time() + 1
    site.run("init", "other", "--model", "model.safetensors")
    site.run("invite", "other/job.toml", "-o", "other.toml")
    foreign = fields_of(site.folder / "other.toml")["invitation"]
    http = fleet.serve().http()

    terms, signature = text.split(".")
    greedy = json.loads(base64.urlsafe_b64decode(terms + "==")) | {"uses": 99}
    altered = f"{base64url(json.dumps(greedy).encode())}.{signature}"
    for bad in (
        altered,
        text[:-20],
        text[20:],
        terms,
        "",
        ".",
        "ü.ü",
        f"A===.{signature}",
        f"{terms}.AAAAA=",
        f"{base64url(b'[' * 9000)}.AA",
    ):
        assert_turned_down(enrol(http, invitation=bad), "damaged, cut short or altered")
    assert_turned_down(enrol(http, invitation=foreign), "for another server")
    time.sleep(max(0, expiry - time.time()))
    assert_turned_down(enrol(http, invitation=brief), "expired at")

    own, others = (application(new_key(), invitation=text) for _ in range(2))
    for request, cause in [
        (own | {"publicKey": others["publicKey"]}, "not by the device's key"),
        (own | {"invitation": brief}, "not by the device's key"),
        (own | {"publicKey": "", "secondSignature": own["signature"]}, "not by one P-256 key"),
        (own | {"publicKey": "", "signature": "MAYCAQACAQA="}, "not by one P-256 key"),
        (own | {"forwardedFor": "127.0.0.9"}, "has no certificate"),
        (application(ec.generate_private_key(ec.SECP384R1()), invitation=text), "P-256"),
    ]:
        assert_turned_down(http.post(ENROL, json=request), cause)
    assert http.post(ENROL, json={}).status_code == 400
    assert "refused an enrolment from 127.0.0.1: the invitation is damaged" in fleet.server.log()

    wrapped = "\r\n  ".join(re.findall(".{1,72}", text))  # None of the above has used it up.
    assert enrol(http, invitation=wrapped).status_code == 200


@pytest.mark.parametrize(
    ("limit", "message"),
    [("max_per_address", "an address may enrol 2 times"), ("max_per_second", "enrols 2 devices")],
)
def test_enrolment_is_limited_in_rate_and_the_sdk_waits(make_fleet, limit, message):
    fleet = make_fleet(enrolment={limit: 2})
    invitation = fleet.invite("--uses", 100)
    http = fleet.serve().http()
    began = time.monotonic()
    answers = [enrol(http, invitation=fields_of(invitation)["invitation"]) for _ in range(40)]
    refused = [answer for answer in answers if answer.status_code != 200]
    assert 4 <= len(answers) - len(refused) <= 4 + 2 * (time.monotonic() - began)
    assert {answer.status_code for answer in refused} == {503}
    assert message in refused[0].text
    assert fleet.visit(invitation, "a")


@both_doors
def test_selection_can_insist_on_what_an_invitation_has_granted(site, make_fleet):
    region = "Zürich, 100% = a/b"
    selection = {"require_verified": {"region": region}, "require": {"tier": "gold"}}
    fleet = make_fleet(selection=selection)
    good = fleet.invite(f"--attribute=region={region}", "--attribute", "tier = gold")
    other = fleet.invite("--attribute=region=us")
    fleet.serve()
    claims = {"attributes": {"region": region, "tier": "gold"}}
    fleet.assert_refused(other, "b", 'has been granted "us"', "permission_denied", **claims)
    by_hand = fleet.enroll("c", via=fleet.dialled)
    fleet.assert_refused(by_hand, "c", "has been granted none", "permission_denied", **claims)
    assert deliver(fleet.device(good, "a", attributes={"tier": "tin"})).accepted


@both_doors
def test_the_enrolment_authority_can_give_no_name_but_an_enrolled_one(site, make_fleet):
    fleet = make_fleet(tls={"admins": ["admin"], "relays": ["r"]})
    victim = name_in(fleet.serve().visit(fleet.invite(), "a"))
    authority = Party.read(site.folder / "tls/enrolment")
    signed = partial(Party, key_ids=True)
    below = signed(authority.x509.subject.rfc4514_string(), authority, ca=True)
    user = "user:" + "0" * 32

    def client(party, *chain):
        pems = {"certificate": "".join(link.certificate for link in (party, *chain))}
        pems |= {"key": party.key, "ca": (site.folder / "tls/ca.crt").read_text()}
        return fedpress.Client(server=fleet.dialled, **pems)

    assert deliver(client(signed(f"CN={user}", authority), authority)).accepted
    for subject in ("CN=site-a", "CN=admin,OU=fedpress admin", f"CN={victim}", f"CN={user},OU=x"):
        with pytest.raises(fedpress.Error, match="an enrolment authority may not sign for"):
            client(signed(subject, authority), authority).next_task(timeout=30)
    for chain in ([authority], [signed(f"CN={user}", below), below, authority]):
        with pytest.raises(fedpress.Error, match="is not from an enrolment authority of the job"):
            client(*chain).next_task(timeout=30)


@both_doors
def test_enrolled_devices_mask_with_clients_that_hold_only_the_root(site, make_fleet):
    privacy = {"secure_aggregation": True, "range": 8.0}
    fleet = make_fleet(job={"clients_per_round": 3}, privacy=privacy)
    by_hand = fleet.client("c", via=fleet.dialled)
    invitation = fleet.invite("--uses", 2)
    fleet.serve()
    with Crowd() as crowd:
        crowd.run_round([*(fleet.device(invitation, name) for name in "ab"), by_hand], [1, 2, 6])
    assert site.model_after(1)["w"] == pytest.approx([3] * 4, abs=0.1)


@pytest.mark.parametrize("door", ["https"])
def test_a_key_in_a_keystore_enrols(site, make_fleet):
    fleet = make_fleet()
    invitation = fleet.invite("--uses", 8)
    fleet.serve()
    for key in [new_key() for _ in range(8)]:  # In one folder, as if the keystore had been reset.
        certificate = fleet.visit(invitation, "a", sign=lambda message, key=key: sign(key, message))
        assert certificate.public_key() == key.public_key()
    assert not (site.folder / "a/identity/key.pem").exists()


@both_doors
def test_a_server_without_enrolment_says_so(site, make_fleet):
    fleet = make_fleet()
    invitation = fleet.invite()
    (site.folder / "tls/enrolment.crt").unlink()
    fleet.serve().assert_refused(invitation, "a", "enrols no devices")


def test_a_damaged_identity_costs_no_use_and_a_key_is_never_replaced(site, make_fleet, caplog):
    fleet = make_fleet()
    invitation = fleet.invite()
    name = name_in(fleet.serve().visit(invitation, "a"))
    for damage in ("", "certificate = 'x'", "\0\0"):
        (site.folder / "a/identity/certificate.toml").write_text(damage)
        assert name_in(fleet.visit(invitation, "a")) == name
    assert caplog.text.count("has to enrol again") == 3
    (site.folder / "a/identity/key.pem").write_text("junk")
    with pytest.raises(fedpress.Error, match=r"key\.pem is no key: it has no -----BEGIN"):
        fleet.device(invitation, "a")
    assert (site.folder / "a/identity/key.pem").read_text() == "junk"
    fleet.client_of(invitation)
    assert "each new client is a new device" in caplog.text


def test_invite_names_each_mistake_and_writes_nothing(site, make_fleet):
    fleet = make_fleet()
    for flags, cause in [
        (["--days", "0"], "--days: expected more than 0"),
        (["--days", "nan"], "--days: expected more than 0"),
        (["--attribute", "region"], "expected NAME=VALUE"),
        (["--attribute", "a=1", "--attribute", "a =2"], '"a" is given twice'),
        ([f"--attribute=a{i}={'x' * 128}" for i in range(20)], "2000 bytes in all"),
        (["--sign-in"], "needs an [[enrolment.provider]]"),
        (["--set", "server.insecure=true"], "need no invitation"),
        (["--set", "tls.ca_key=safe/ca.key"], "fedpress renew --enrolment"),
        (["--set", "enrolment.authority_key=tls/ca.key"], "two files of its own"),
    ]:
        assert cause in site.run("invite", "job.toml", "-o", "out", *flags, code=1)
    assert not list(site.folder.glob("out")) + list(site.folder.glob("tls/enrolment.*"))
    invitation = fleet.invite("--job", "keyboard")
    assert fields_of(invitation)["job"] == "keyboard"
    assert "replaces nothing" in site.run("invite", "job.toml", "-o", invitation, code=1)
    assert "an invitation for devices" in site.run("relay", invitation, code=1)
    with pytest.raises(fedpress.Error, match="is given its name by the server"):
        fleet.device(invitation, "a", name="mine")


@pytest.mark.fleet
@both_doors
def test_a_revoked_invitation_admits_nobody_new_and_its_devices_only_if_spared(site, make_fleet):
    fleet = make_fleet()
    invitation, later = fleet.invite("--uses", 5), fleet.invite()
    name = name_in(fleet.serve().visit(invitation, "a"))
    site.run("revoke", "job.toml", "--invitation", invitation)
    fleet.assert_refused(invitation, "b", r"invitation \w+ is revoked")
    assert fleet.visit(invitation, "a")
    identifier = re.search(r"Invitation (\w+)", invitation.read_text())[1]
    site.run("revoke", "job.toml", "--invitation", identifier.upper(), "--with-devices")
    fleet.assert_refused(invitation, "a", "is revoked")
    assert name_in(fleet.visit(later, "a")) == name
    assert "16 hex digits" in site.run("revoke", "job.toml", "--invitation", "typo.toml", code=1)


def test_a_revoked_name_can_neither_renew_nor_enrol_again(site, make_fleet):
    fleet = make_fleet()
    invitation = fleet.invite("--uses", 5)
    name = name_in(fleet.serve().visit(invitation, "a"))
    site.run("revoke", "job.toml", name)
    fleet.assert_refused(invitation, "a", f"{name} is revoked")
    (site.folder / "a/identity/certificate.toml").unlink()
    fleet.assert_refused(invitation, "a", f"{name} is revoked")


@pytest.mark.fleet
@both_doors
def test_a_replaced_authority_stays_good_until_it_is_revoked(site, make_fleet):
    fleet = make_fleet()
    invitation = fleet.invite("--uses", 5)
    name = name_in(fleet.serve().visit(invitation, "a"))
    earlier = site.run("renew", "job.toml", "--enrolment").split()[-1]
    wait_for(lambda: "read the TLS files again" in fleet.server.log())
    fleet.visit(invitation, "a")
    fleet.visit(invitation, "b").verify_directly_issued_by(
        Party.read(site.folder / "tls/enrolment").x509
    )
    site.run("revoke", "job.toml", "--certificate", earlier)
    fleet.assert_refused(
        invitation, "a", "authority of .* is revoked, and invitation .* is revoked"
    )
    fleet.assert_refused(invitation, "b", "is revoked")
    assert name_in(fleet.visit(fleet.invite(), "a")) == name


def test_renewal_does_not_save_what_a_stolen_authority_has_signed(site, make_fleet):
    fleet = make_fleet()
    invitation = fields_of(fleet.invite())["invitation"]
    http, key = fleet.serve().http(), new_key()
    chain = enrol(http, key, invitation=invitation).json()["certificate"]
    earlier = site.run("renew", "job.toml", "--enrolment").split()[-1]
    wait_for(lambda: "read the TLS files again" in fleet.server.log())
    for _ in range(2):
        chain = enrol(http, key, certificate=chain).json()["certificate"]
    site.run("revoke", "job.toml", "--certificate", earlier)
    assert "is revoked" in enrol(http, key, certificate=chain).text
