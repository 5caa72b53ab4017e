"""A job whose clients have certificates, and how it refuses them."""

import unicodedata

import pytest

import fedpress

COMPOSED = "Zürich"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


class Job:
    """A job from `fedpress init`, served with TLS."""

    def __init__(self, site):
        self.site = site
        site.run("init", ".", "--model", "model.safetensors", "--host", "fl.example")
        self.ca = (site.folder / "tls/ca.crt").read_text()

    def serve(self, settings="", clients=1, listen="127.0.0.1:0"):
        self.site.write_job(job=f"clients_per_round = {clients}\n{settings}", listen=listen)
        self.server = self.site.serve()
        return self.server

    def enroll(self, name, *flags, file=None):
        file = self.site.folder / (file or name)
        needs_grpc = any(flag.startswith(("--admin", "--relay")) for flag in flags)
        address = self.server.grpc_address if needs_grpc else self.server.address
        self.site.run("enroll", "job.toml", name, "-o", file, "--server", address, *flags)
        return file

    def client(self, party, *chain, **options):
        certificates = "".join(link.certificate for link in (party, *chain))
        pems = {"ca": self.ca, "certificate": certificates, "key": party.key}
        return fedpress.Client(**({"server": self.server.address} | pems | options))

    def write_credentials(self, party):
        """For an admin's commands."""
        text = f"server = '{self.server.grpc_address}'\n"
        for key, pem in {"ca": self.ca, "certificate": party.certificate, "key": party.key}.items():
            text += f"{key} = '''\n{pem}'''\n"
        (self.site.folder / "outside.toml").write_text(text)
        return "outside.toml"


def assert_refused(client, cause):
    """At once, though the client would retry an absent server for ever."""
    with client, pytest.raises(fedpress.Error, match=cause) as refusal:
        client.next_task(timeout=30)
    assert refusal.value.code == "unauthenticated"
