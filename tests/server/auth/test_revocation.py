import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from certified_job import COMPOSED, DECOMPOSED, assert_refused
from clients import deliver
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import utils
from harness import both_doors, wait_for
from pki import Party, fingerprint

import fedpress


@both_doors
def test_revoking_needs_no_restart_and_a_name_can_be_enrolled_again(site, job):
    job.serve(clients=3)
    lost, by_hash = job.enroll("a"), job.enroll("b")
    with (
        ThreadPoolExecutor() as pool,
        fedpress.Client(lost) as training,
        fedpress.Client(by_hash) as waiting,
    ):
        task = training.next_task()
        weights = task.weights
        deliver(waiting)
        wait = pool.submit(waiting.next_task)
        hash_ = fingerprint(tomllib.loads(by_hash.read_text())["certificate"])
        site.run("revoke", "job.toml", "a", "--certificate", hash_.upper())
        with pytest.raises(fedpress.Error, match="certificate of a is revoked"):
            task.submit(weights, examples=1)
        assert_refused(fedpress.Client(lost), "revoked")
        deliver(fedpress.Client(job.enroll("a", file="a again")))
        deliver(fedpress.Client(job.enroll("c")))
        assert "revoked" in str(wait.exception())

    (site.folder / "tls/revoked.toml").write_text("[[revoked")
    wait_for(lambda: "earlier TLS files stay in force" in job.server.log())
    assert_refused(fedpress.Client(lost), "revoked")


def test_revoking_a_name_that_never_took_part_is_warned_of(site, job):
    job.serve()
    deliver(fedpress.Client(job.enroll("site-a")))
    site.round(1)
    revoke = site.start("revoke", "job.toml", "Site-A")
    assert revoke.wait(60) == 0
    assert 'did you mean "site-a"' in revoke.log()


def is_refused(client):
    try:
        client.check_in()
    except fedpress.Error as error:
        return "revoked" in str(error)
    return False


@both_doors
def test_a_typed_revocation_locks_out_the_client_that_it_seems_to_name(site, job):
    ours = Party.read(site.folder / "tls/ca")
    typed = ["site-b ", DECOMPOSED, "Genève", "Site-C", ""]
    entries = "".join(f'[[revoked]]\nname = "{name}"\n' for name in typed)
    (site.folder / "tls/revoked.toml").write_text(entries)
    server = job.serve()
    for name in ["site-b", COMPOSED, "Gene\u0300ve"]:
        assert_refused(job.client(Party(f"CN={name}", ours)), "revoked")
    assert deliver(job.client(Party("CN=site-c", ours))).accepted
    wait_for(lambda: '"Site-C", which does not lock out the client "site-c"' in server.log())
    assert "revoked.toml:10: revoked.name: this entry revokes nobody" in server.log()


@both_doors
def test_revocations_outlast_their_file_at_the_root_and_at_a_relay(site, job):
    server = job.serve("[tls]\nrelays = ['r']")
    credentials = job.enroll("r", "--relay=127.0.0.1")
    relay = site.start_relay(credentials)
    file = job.enroll(COMPOSED)
    clients = [fedpress.Client(file, server=peer.address) for peer in (server, relay)]
    site.run("revoke", "job.toml", DECOMPOSED)
    wait_for(lambda: all(map(is_refused, clients)))

    (site.folder / "tls/revoked.toml").unlink()
    wait_for(lambda: "has vanished" in server.log())
    site.run("revoke", "job.toml", "other")
    wait_for(lambda: "now has 2 revocations" in relay.log())
    assert all(map(is_refused, clients))

    (site.folder / "tls/revoked.toml").write_text("")
    wait_for(lambda: not any(map(is_refused, clients)))


@both_doors
def test_relays_keep_what_the_root_enforces_while_it_cannot_read_its_files(site, job):
    server = job.serve("[tls]\nrelays = ['r']")
    credentials = job.enroll("r", "--relay=127.0.0.1")
    early = site.start_relay(credentials)
    revoked, other = job.enroll("a"), job.enroll("b")
    site.run("revoke", "job.toml", "a")
    wait_for(lambda: "now has 1 revocation" in early.log())

    for name in ("revoked.toml", "ca.crt"):  # Even root cannot read a folder.
        (site.folder / "tls" / name).unlink()
        (site.folder / "tls" / name).mkdir()
    wait_for(lambda: "ca.crt" in server.log())
    late = site.start_relay(credentials, "--set=server.state_dir=late")
    for relay in (early, late):
        assert is_refused(fedpress.Client(revoked, server=relay.address))
        assert not is_refused(fedpress.Client(other, server=relay.address))


@both_doors
def test_a_certificate_revoked_by_fingerprint_is_revoked_with_either_signature(site, job):
    order = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551  # Of P-256.

    def der(tag, body):
        size = bytes([len(body)]) if len(body) < 128 else b"\x82" + len(body).to_bytes(2)
        return bytes([tag]) + size + body

    job.serve()
    party = Party("CN=a", Party.read(site.folder / "tls/ca"))
    original = fingerprint(party.certificate)
    r, s = utils.decode_dss_signature(party.x509.signature)
    algorithm = bytes.fromhex("300a06082a8648ce3d040302")
    signature = der(0x03, b"\0" + utils.encode_dss_signature(r, order - s))
    party.x509 = x509.load_der_x509_certificate(
        der(0x30, party.x509.tbs_certificate_bytes + algorithm + signature)
    )
    assert fingerprint(party.certificate) != original
    client = job.client(party)
    assert deliver(client).accepted
    site.run("revoke", "job.toml", "--certificate", original)
    wait_for(lambda: is_refused(client), seconds=20)
