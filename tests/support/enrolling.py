"""A server that enrols devices, and a device that knows only docs/reference/protocol.md."""

import base64
import hashlib
import tomllib

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from door import Door

import fedpress

ENROL = "/fedpress.v1.Enrolment/Enrol"


class Fleet(Door):
    """Its devices dial the site's door, and may enrol as fast as they like."""

    def __init__(self, site, cleanup, **tables):
        tables["enrolment"] = {"max_per_address": 1000} | tables.get("enrolment", {})
        super().__init__(site, cleanup, {"w": np.zeros(4, np.float32)}, **tables)
        self.dialled = self.grpc if site.door == "grpc" else self.url
        self._invitations = 0

    def invite(self, *flags, via=None):
        self._invitations += 1
        path = self.site.folder / f"invite-{self._invitations}.toml"
        self.site.run("invite", "job.toml", "-o", path, "--server", via or self.dialled, *flags)
        return path

    def device(self, invitation, state, **options):
        return self.client_of(invitation, state_dir=self.site.folder / state, **options)

    def visit(self, invitation, state, **options):
        """One run of an app that only asks for work. Returns the certificate that it leaves."""
        with self.device(invitation, state, give_up_after=30, **options) as device:
            if task := device.check_in(timeout=60).task:
                task.give_back()
        return self.certificate_in(state)

    def assert_refused(self, invitation, state, cause, code="unauthenticated", **options):
        """At once, though the client would retry an absent server for ever."""
        with (
            self.device(invitation, state, **options) as device,
            pytest.raises(fedpress.Error, match=cause) as refusal,
        ):
            device.next_task(timeout=30)
        assert refusal.value.code == code

    def certificate_in(self, state):
        fields = fields_of(self.site.folder / state / "identity/certificate.toml")
        return x509.load_pem_x509_certificate(fields["certificate"].encode())


def fields_of(path):
    return tomllib.loads(path.read_text())


def name_in(certificate):
    return certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value


def der_of(public_key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return public_key.public_bytes(serialization.Encoding.DER, form)


def device_name(public_key):
    return "device:" + hashlib.sha256(der_of(public_key)).hexdigest()[:32]


def user_name(issuer, subject):
    return "user:" + hashlib.sha256(f"{issuer}\n{subject}".encode()).hexdigest()[:32]


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def sign(key, message):
    return key.sign(message, ec.ECDSA(hashes.SHA256()))


def application(key, **grounds):
    """An EnrolRequest, as JSON."""
    [text] = grounds.values()
    proof = {
        "publicKey": der_of(key.public_key()),
        "signature": sign(key, f"fedpress enrolment\n{text}".encode()),
    }
    return grounds | {field: base64.b64encode(value).decode() for field, value in proof.items()}


def enrol(http, key=None, **grounds):
    return http.post(ENROL, json=application(key or new_key(), **grounds))
