"""Files as people save and type them: names, credentials, PEM files and job files."""

import subprocess
import sys
import textwrap
import tomllib
import unicodedata
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from harness import PYTHON_ENVIRONMENT
from pki import PEM, Party

import fedpress

ENROLL = ["enroll", "job.toml", "--names", "names", "-o", "fleet"]


@pytest.fixture
def site(site):
    site.run("init", ".", "--model", "model.safetensors")
    return site


def printed(site, *arguments):
    """Both streams of a command that succeeds."""
    command = site.start(*arguments)
    assert command.wait(60) == 0, command.log()
    return command.log()


def enrolled(site):
    return {tomllib.loads(file.read_text())["name"] for file in site.folder.glob("fleet/*")}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_names_file_may_have_comments_quotes_and_stray_spaces(site, newline):
    lines = ["# sites", "a\u00a0", "  #b", '"#1"', '"c,d"', "Zu\u0308rich\u200b", "", "\x1a"]
    (site.folder / "names").write_text("\n".join(lines), encoding="utf-8-sig", newline=newline)
    assert "warning" not in printed(site, *ENROLL)
    assert enrolled(site) == {"a", "#1", "c,d", "Zürich"}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"name,city\na,Bern\n", 'names:1: "name,city" looks like CSV'),
        (b"a\r\nb;Bern\r\n", 'names:2: "b;Bern" looks like CSV'),
        (b"a\tBern\n", "looks like CSV"),
        (b"a, Bern\nb, Chur\n", "looks like CSV"),
        (b'"a","Bern"\n', "looks like CSV"),
        (b"```\na\n```\n", "Markdown"),
        (b"a  # lost\n", "seems to end in a comment"),
        ("a\nZürich\n".encode("cp1252"), "names:2: the byte 0xfc is not UTF-8"),
        ("a\n".encode("utf-16"), "UTF-16"),
        ("Zürich\nZu\u0308rich\n".encode(), "given twice"),
        (b"# nobody\n", "expected a client's name"),
    ],
)
def test_a_names_file_that_is_something_else_enrolls_nobody(site, contents, cause):
    (site.folder / "names").write_bytes(contents)
    assert cause in site.run(*ENROLL, code=1)
    assert not (site.folder / "fleet").exists()


def test_doubtful_names_are_enrolled_with_a_warning(site):
    (site.folder / "names").write_text("Name\nClinic, Inc.\nWard #3\nZürich\n")
    warnings = [line for line in printed(site, *ENROLL).splitlines() if "warning" in line]
    assert [line.split(":")[3] for line in warnings] == ["1", "2", "3"]
    assert enrolled(site) == {"Name", "Clinic, Inc.", "Ward #3", "Zürich"}
    (site.folder / "names").write_text(unicodedata.normalize("NFD", "Zürich"))
    assert "exists" in site.run(*ENROLL, code=1)


MANGLED = {
    "indented": lambda pem: textwrap.indent(pem, "    "),
    "indented or quoted": lambda pem: textwrap.indent(pem, "> "),
    "line breaks are lost": lambda pem: pem.replace("\n", " "),
    "written as": lambda pem: pem.replace("\n", "\\n"),
    "typographic dashes": lambda pem: pem.replace("-----", "\u2014-"),
    "cut short": lambda pem: pem[:100],
    "is damaged": lambda pem: pem[:60] + pem[70:],
    "no -----BEGIN line": lambda pem: "tls/file.pem",
}


@pytest.mark.parametrize("cause", MANGLED)
def test_mangled_pem_is_named_wherever_it_is_read(site, cause):
    mangle = MANGLED[cause]
    (site.folder / "a.csr").write_text(mangle(Party("CN=a").request()))
    message = site.run("enroll", "job.toml", "a", "-o", "a", "--request", "a.csr", code=1)
    assert "a.csr" in message
    assert cause in message

    admin = tomllib.loads((site.folder / "tls/admin.toml").read_text())
    for key in ["ca", "certificate", "key"]:
        with pytest.raises(fedpress.Error, match=f"{key} is not a PEM .*{cause}") as refusal:
            fedpress.Client(site.folder / "tls/admin.toml", **{key: mangle(admin[key])})
        assert admin["key"].splitlines()[1] not in str(refusal.value)

    for name in ["ca.crt", "server.key", "server.crt"]:
        file = site.folder / "tls" / name
        file.write_text(mangle(file.read_text()))
        message = site.run("serve", "job.toml", "--check", code=1)
        assert f"{name} is not a PEM" in message
        assert cause in message


def test_a_file_of_another_kind_is_named_in_place_of_pem(site):
    party = Party.read(site.folder / "tls/server")
    secret = serialization.BestAvailableEncryption(b"secret")
    locked = party.private_key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, secret)
    for key, contents, cause in [
        ("certificate", party.x509.public_bytes(serialization.Encoding.DER), "DER"),
        ("certificate", party.certificate.encode("utf-16"), "UTF-16"),
        ("certificate", party.request().encode(), "it is a certificate request"),
        ("ca", party.key.encode(), "it is a private key"),
        ("key", party.certificate.encode(), "it is a certificate"),
        ("key", locked, "it has a passphrase"),
        ("key", b"", "it is empty"),
    ]:
        (site.folder / "other").write_bytes(contents)
        assert cause in site.run("serve", "job.toml", "--check", f"--set=tls.{key}=other", code=1)


def test_a_bundle_that_is_only_partly_read_is_warned_of(site):
    with (site.folder / "tls/ca.crt").open("a") as bundle:
        bundle.write(textwrap.indent(Party("CN=fedpress CA 2").certificate, "  "))
    assert "only 1 of its 2 certificates" in printed(site, "serve", "job.toml", "--check")


def test_no_certificate_outlives_its_authority(site):
    authority = Party.read(site.folder / "tls/ca")

    def let_authority_end_in(days):
        old, now = authority.x509, datetime.now(UTC)
        period = now - timedelta(3000), now + timedelta(days)
        aged = x509.CertificateBuilder(
            old.issuer, old.subject, old.public_key(), 1, *period, list(old.extensions)
        ).sign(authority.private_key, hashes.SHA256())
        (site.folder / "tls/ca.crt").write_bytes(aged.public_bytes(PEM))
        return aged.not_valid_after_utc

    def end_of(name):
        pem = tomllib.loads((site.folder / name).read_text())["certificate"]
        return x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc

    end = let_authority_end_in(20)
    assert "warning" not in printed(site, "enroll", "job.toml", "a", "-o", "a", "--days", 19)
    assert end_of("a") < end
    assert f"early, at {end:%F}" in printed(site, "enroll", "job.toml", "b", "-o", "b")
    assert f"early, at {end:%F}" in printed(site, "renew", "job.toml")
    assert end_of("b") == Party.read(site.folder / "tls/server").x509.not_valid_after_utc == end
    assert f"valid only until {end:%F}" in printed(site, "serve", "job.toml", "--check")

    let_authority_end_in(-1)
    for command in [["enroll", "job.toml", "c", "-o", "c"], ["renew", "job.toml"]]:
        assert "authority's certificate expired" in site.run(*command, code=1)


def test_a_suspicious_job_file_is_served_with_warnings(site):
    assert "warn" not in printed(site, "serve", "job.toml", "--check")
    job = "rounds = 1.000\n[job.config]\nround_timeout = '1h'"
    server = site.serve_plainly(None, job, server="state_dir = '~/state'")
    for log in [server.log(), printed(site, "serve", "job.toml", "--check")]:
        assert "server.state_dir: ~ does not stand for a home folder" in log
        assert "job.rounds: 1.000 means 1" in log
        assert "does not set job.round_timeout" in log
    assert (site.folder / "~/state/CURRENT").exists()


def test_a_key_of_very_many_parts_is_refused_wherever_toml_is_read(site):
    key = ".".join("a" * 60_000)
    (site.folder / "deep.toml").write_text(f"{key}.{key}.{key}.{key} = 1")
    for arguments, env in [
        (["status", "deep.toml"], {}),
        (["pause", "deep.toml"], {}),
        (["relay", "deep.toml"], {}),
        (["serve", "job.toml", "--set=tls.revoked=deep.toml"], {}),
        (["status", "job.toml", f"--set={key}=1"], {}),
        (["status", "job.toml", f"--set=job.config={{{key}=1}}"], {}),
        (["status", "job.toml"], {"FEDPRESS_" + "__".join("A" * 40_000): "1"}),
    ]:
        message = site.run(*arguments, env=env, code=1)
        assert "nested 64 deep" in message
        assert len(message) < 1000

    app = [sys.executable, "-c", "import fedpress; fedpress.Client('deep.toml')"]
    done = subprocess.run(
        app, cwd=site.folder, env=PYTHON_ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "deep.toml:1: keys, tables and lists may be nested" in done.stderr
