"""Whose word the SDK takes for a published model, and what stands between can and cannot do."""

import hashlib
import struct
import time
import tomllib
from contextlib import ExitStack

import numpy as np
import pytest
from clients import deliver, join
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from door import Door
from gate import fields_of
from harness import wait_for
from meddler import Meddler, field
from message_edits import field_at, rewritten, vector_at, xxh3
from nginx import Nginx
from pki import Party
from published import Device, assert_same_bits, weights_like_a_network
from submitting import submit

import fedpress

# The numbers of CheckInResponse.publication, and of its fields.
PUBLICATION, STATEMENT, SIGNATURE, CERTIFICATES, MANIFEST, DIGESTS = 5, 3, 4, 5, 6, 7
PREFIX = b"fedpress published model, statement 1\n"
MODEL = {"w": np.arange(4, dtype=np.float32)}


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def give_key(site, signer):
    (site.folder / "tls").mkdir(exist_ok=True)
    (site.folder / "tls/publisher.key").write_text(signer.key)
    (site.folder / "tls/publisher.crt").write_text(signer.certificate)


class SignedJob:
    """It has no TLS, so that a meddler can stand for a relay or a proxy; but it signs."""

    def __init__(self, site, cleanup, job="", model=MODEL):
        self.authority = Party("CN=The job's authority")
        give_key(site, Party("CN=fedpress server", self.authority))
        self.server = site.serve_plainly(model, job)
        self.meddler = cleanup.enter_context(Meddler(self.server))

    def device(self, **options):
        return join(self.meddler, "device", peer_ca=self.authority.certificate, **options)

    def record_answer(self):
        """A whole CheckInResponse, as a new device gets it."""
        answers = []
        self.meddler.responses["CheckIn"] = lambda answer: answers.append(answer) or answer
        self.device().find_model()
        del self.meddler.responses["CheckIn"]
        return answers[0]

    def edit(self, change):
        """`change` takes the Publication's fields, and gives those that are to replace them."""

        def apply(answer):
            changed = change(fields_of(fields_of(answer)[PUBLICATION]))
            return answer + field(PUBLICATION, b"".join(map(field, changed, changed.values())))

        self.meddler.responses["CheckIn"] = apply


def refusal(call, **options):
    with pytest.raises(fedpress.Error) as raised:
        call(**options)
    return f"{raised.value.code}: {raised.value}"


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def test_the_signature_and_hashes_are_as_the_manual_says(site, cleanup):
    values = weights_like_a_network(70_000)
    job = SignedJob(site, cleanup, model={"w": values})
    fields = fields_of(fields_of(job.record_answer())[PUBLICATION])
    key = x509.load_der_x509_certificate(fields[CERTIFICATES]).public_key()
    key.verify(fields[SIGNATURE], PREFIX + fields[STATEMENT], ec.ECDSA(hashes.SHA256()))

    def in_hex(data):
        return hashlib.sha256(data).hexdigest().encode()

    chunks = in_hex(values[:65536].tobytes()) + in_hex(values[65536:].tobytes())
    assert fields[DIGESTS] == hashlib.sha256(chunks).digest()
    model = fields[STATEMENT][vector_at(fields[STATEMENT], 3)]
    assert model == in_hex(in_hex(fields[MANIFEST]) + fields[DIGESTS])


def test_nothing_that_is_signed_can_be_changed(site, cleanup):
    job = SignedJob(site, cleanup)
    for number, code, words in [
        (STATEMENT, "unauthenticated", "signature is wrong"),
        (SIGNATURE, "unauthenticated", "signature is wrong"),
        (CERTIFICATES, "unauthenticated", "no server's certificate"),
        (MANIFEST, "data_loss", "not the one that was signed"),
        (DIGESTS, "data_loss", "not the one that was signed"),
    ]:
        job.edit(lambda fields, number=number: {number: flipped(fields[number])})
        with pytest.raises(fedpress.Error, match=words) as raised:
            job.device().fetch_model()
        assert raised.value.code == code
    job.edit(lambda fields: {SIGNATURE: b"", CERTIFICATES: b""})
    assert "it is not signed" in refusal(job.device().fetch_model)


def test_altered_values_never_reach_the_app(site, cleanup):
    job = SignedJob(site, cleanup)

    def alter(record):
        """As a relay would, with a checksum to match. The codec is `none`, whose id is 0."""
        record = bytearray(record)
        payload = vector_at(record, 4, root=4)
        record[payload] = np.full(4, 666, np.float32).tobytes()
        struct.pack_into("<Q", record, field_at(record, 3, root=4), xxh3(record[payload]))
        return bytes(record)

    job.meddler.responses["Download"] = lambda message: rewritten(message, [2], alter)
    own = {"w": np.zeros(4, np.float32)}
    published = job.device(state_dir=site.folder / "device").find_model()
    assert "not those that were published" in refusal(published.fetch_into, weights=own)
    assert not own["w"].any()
    job.meddler.responses.clear()
    assert_same_bits(published.fetch(), MODEL)


def test_only_the_servers_certificate_from_the_jobs_authority_signs(site, cleanup):
    site.run("init", ".", "--model", "model.safetensors")
    authority = Party.read(site.folder / "tls/ca")
    job = SignedJob(site, cleanup)
    job.authority = authority

    def enrolled(name, *flags):
        site.run(
            "enroll", "job.toml", name, "-o", "made.toml", "--set=server.insecure=false", *flags
        )
        made = tomllib.loads((site.folder / "made.toml").read_text())
        (site.folder / "made.toml").unlink()
        (site.folder / "made.crt").write_text(made["certificate"])
        (site.folder / "made.key").write_text(made["key"])
        return Party.read(site.folder / "made")

    def sign_as(party):
        der = party.x509.public_bytes(serialization.Encoding.DER)
        sign = party.private_key.sign
        job.edit(
            lambda fields: {
                SIGNATURE: sign(PREFIX + fields[STATEMENT], ec.ECDSA(hashes.SHA256())),
                CERTIFICATES: der,
            }
        )

    for party in [
        enrolled("fedpress server"),
        enrolled("fedpress server", "--relay=localhost", "--set=tls.relays=fedpress server"),
        Party("CN=fedpress server", Party("CN=Another authority")),
        Party("CN=fedpress server", authority, days=(-2, -1)),
        Party("CN=fl.example.org", authority),
    ]:
        sign_as(party)
        assert refusal(job.device().fetch_model).startswith("unauthenticated")
    sign_as(Party.read(site.folder / "tls/server"))
    assert_same_bits(job.device().fetch_model(), MODEL)


def test_a_device_is_not_taken_back_to_an_earlier_model_even_in_a_later_run(site, cleanup):
    job = SignedJob(site, cleanup)
    earlier = job.record_answer()
    deliver(join(job.server), 1)
    with job.device(state_dir=site.folder / "device") as device:
        wait_for(lambda: device.find_model().round == 1)
    job.meddler.responses["CheckIn"] = lambda answer: earlier
    device = job.device(state_dir=site.folder / "device", give_up_after=0)
    assert "signed before the one of round 1" in refusal(device.fetch_model)


def test_each_job_has_its_model_and_none_passes_for_another(site, cleanup):
    job = SignedJob(site, cleanup, "name = 'keyboard'")
    submit(site, "camera", model={"lens": np.ones(2)})
    device = job.device(job="*")
    assert_same_bits(device.fetch_model("keyboard"), MODEL)
    assert_same_bits(device.fetch_model("camera"), {"lens": np.ones(2)})
    assert job.device().find_model().job == "keyboard"

    job.meddler.requests["CheckIn"] = lambda request: request + field(7, b"camera")
    for name in [None, "keyboard"]:
        assert 'of another job, "camera"' in refusal(job.device(job=name).fetch_model)


@pytest.mark.fleet
def test_a_signature_expires_and_the_server_renews_it(site, cleanup):
    job = SignedJob(site, cleanup, "[publish]\nsignature_lifetime = '4s'")
    earlier = job.record_answer()
    time.sleep(5)
    assert_same_bits(job.device().fetch_model(), MODEL)
    job.meddler.responses["CheckIn"] = lambda answer: earlier
    assert "its signature expired" in refusal(job.device().fetch_model)


def test_a_fetchs_token_opens_no_tasks_download(site, cleanup):
    job = SignedJob(site, cleanup)
    token = fields_of(fields_of(job.record_answer())[PUBLICATION])[2]
    job.meddler.requests["Download"] = lambda request: field(1, token)
    assert refusal(job.device().fetch_model).startswith("permission_denied")


def test_a_server_that_knows_only_tasks_gives_none_and_is_named_as_the_cause(site, cleanup):
    job = SignedJob(site, cleanup)
    # An older server passes over the field.
    job.meddler.requests["CheckIn"] = lambda request: request + field(9, 0)
    assert "a version that cannot publish" in refusal(job.device().fetch_model)
    assert join(job.server).check_in().task is not None


def test_the_servers_own_key_signs_also_once_it_is_renewed(site, cleanup):
    door = Door(site, cleanup, MODEL).serve()
    clients = [door.client("a"), door.client("b", via=door.grpc)]
    record = site.folder / "state/published/published.json"
    assert_same_bits(clients[0].fetch_model(), MODEL)
    signed = record.read_text()
    site.run("renew", "job.toml")
    wait_for(lambda: clients[0].find_model() and record.read_text() != signed)
    for client in clients:
        assert_same_bits(client.fetch_model(), MODEL)


@pytest.mark.fleet
def test_behind_a_caching_proxy_that_ends_tls_the_jobs_authority_still_decides(site, cleanup):
    model = {"w": weights_like_a_network(700_000)}
    nginx = Nginx(site)
    door = Door(site, cleanup, model, https={"url": nginx.url, "tls": False}).serve()
    nginx.forward(door.url, cache=True)
    for name in "ab":
        device = Device({"credentials": door.enroll(name, via=nginx)})
        assert_same_bits(device.fetch()[0], model)
    pieces = [request["uri"] for request in nginx.requests("/pieces/")]
    assert len(pieces) == 2 * len(set(pieces)) > 2

    trusts_the_proxy = door.client_of(site.folder / "a.toml", peer_ca="")
    assert "no server's certificate from ca" in refusal(trusts_the_proxy.fetch_model)


def test_a_server_whose_certificate_no_device_would_take_says_so_at_the_start(site):
    give_key(site, Party("CN=fl.example.org"))
    site.write_job(job="[publish]\nmodel = 'newest'", server="insecure = true")
    assert "cannot sign published models" in site.run("serve", "job.toml", code=1)
