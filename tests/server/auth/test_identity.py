import base64
import hashlib
import socket
import tomllib
from types import SimpleNamespace

import pytest
from certified_job import COMPOSED, DECOMPOSED, assert_refused
from clients import deliver, join
from harness import both_doors, wait_for
from pki import Party, fingerprint
from proxy import Proxy, host_and_port, scheme_of

import fedpress


@both_doors
def test_a_rounds_record_says_who_took_part_with_which_certificate(site, job):
    job.serve(clients=2)
    files = {name: job.enroll(name) for name in "abc"}
    (site.folder / "tls/ca.key").unlink()
    fedpress.Client(files["c"]).next_task().give_back()
    deliver(fedpress.Client(files["a"]), examples=3, metrics={"loss": 0.5})
    deliver(fedpress.Client(files["b"]), examples=1)
    record = site.round(1)
    first, _, third = record["participants"]
    assert first["certificate"] == fingerprint(tomllib.loads(files["a"].read_text())["certificate"])
    assert (first["outcome"], first["examples"], first["metrics"]) == ("accepted", 3, {"loss": 0.5})
    assert (third["name"], third["outcome"]) == ("c", "gave back")
    model = (site.folder / "state" / record["model_file"]).read_bytes()
    assert record["model_sha256"] == hashlib.sha256(model).hexdigest()
    text = site.run("status", "job.toml", "--round", 1)
    assert first["certificate"] in text
    assert record["model_sha256"] in text


@both_doors
def test_what_can_never_work_fails_fast_with_the_cause(site, job, door):
    def worded(**causes):
        """Over gRPC the SDK finds out why TLS failed. Over HTTPS, libcurl or the server says."""
        return causes[door]

    server = job.serve()
    ours = Party.read(site.folder / "tls/ca")
    good = Party("CN=a", ours)
    assert_refused(
        job.client(good, server_name="other.example"),
        worded(
            grpc="not valid for other.example, but for .fl.example", https="not valid .*other.ex"
        ),
    )
    assert_refused(
        job.client(good, ca=Party("CN=Other").certificate),
        worded(grpc="ca does not vouch .* .CN=fedpress CA", https="ca does not vouch"),
    )
    assert_refused(
        job.client(Party("CN=a", ours, days=(-9, -2))), "client's certificate expired at"
    )
    assert_refused(job.client(Party("CN=a", ours, days=(2, 9))), "is valid from .* clock says")
    assert_refused(
        job.client(Party("CN=a", Party("CN=Other"))),
        worded(grpc='takes no certificate from "CN=Other"', https='"CN=Other"'),
    )
    assert_refused(
        job.client(Party.read(site.folder / "tls/server")),
        worded(grpc="not meant for clients", https="not meant for clients|CN=fedpress"),
    )
    without_tls = SimpleNamespace(address=server.address.replace("https:", "http:"))
    assert_refused(join(without_tls), "wants TLS")
    namesake = Party(ours.x509.subject.rfc4514_string())
    assert_refused(
        job.client(Party("CN=a", namesake)),
        worded(grpc="hangs up on the client's certificate", https='"CN=fedpress CA'),
    )
    assert deliver(job.client(good)).accepted
    assert good.key.splitlines()[1] not in server.log()

    plain = site.serve_plainly(None, server="state_dir = 'plain'").address
    assert_refused(job.client(good, server=plain.replace("http:", "https:")), "does not speak TLS")


@both_doors
def test_the_certificates_names_are_independent_of_the_bind_address(site, job):
    server = job.serve(listen="localhost:0")
    scheme, port = scheme_of(server.address), host_and_port(server.address)[1]
    file = job.enroll("a")
    hosts = ["127.0.0.1", "localhost"]
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        hosts.append("[::1]")
        assert f"127.0.0.1:{port} and {scheme}[::1]:{port}" in server.log()
    except OSError:
        pass  # This machine has no IPv6.
    for host in hosts:
        assert deliver(fedpress.Client(file, server=f"{scheme}{host}:{port}")).accepted
    assert deliver(fedpress.Client(job.enroll("b", "--server-name", "fl.example"))).accepted


@both_doors
def test_credentials_may_name_files_and_a_proxy_as_windows_saves_them(site, job):
    server = job.serve()
    client = Party("CN=a", Party.read(site.folder / "tls/ca"))
    for name, pem in {
        "mein ca.pem": job.ca,
        "ü.pem": client.certificate,
        "key": client.key,
    }.items():
        (site.folder / name).write_text(pem, encoding="utf-8-sig", newline="\r\n")
    with Proxy(server.address, tunnel=True) as proxy:
        text = f"""server = "{server.address}"
        proxy = "http://user:secret@{proxy.address}"
        ca_file = "mein ca.pem"
        certificate_file = "ü.pem"
        key_file = "key"
        """
        (site.folder / "a.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert deliver(fedpress.Client(site.folder / "a.toml")).accepted
        assert_refused(
            fedpress.Client(site.folder / "a.toml", server_name="x.example"), "not valid"
        )
    for request in proxy.requests:
        assert request.startswith(f"CONNECT 127.0.0.1:{host_and_port(server.address)[1]} ")
        assert base64.b64encode(b"user:secret").decode() in request


@both_doors
def test_a_sites_key_need_never_travel(site, job):
    job.serve()
    own = Party("CN=admin,OU=fedpress admin")
    (site.folder / "site.csr").write_text(own.request())
    file = job.enroll("a", "--request", "site.csr")
    assert "PRIVATE KEY" not in file.read_text()
    with pytest.raises(fedpress.Error, match=r"site\.key"):
        fedpress.Client(file)
    (site.folder / "site.key").write_text(own.key)
    deliver(fedpress.Client(file))
    assert site.round(1)["participants"][0]["name"] == "a"
    message = site.run(
        "enroll",
        "job.toml",
        "b",
        "-o",
        "b",
        "--server",
        job.server.address,
        "--request",
        "site.key",
        code=1,
    )
    assert "expected a PEM certificate request" in message


@both_doors
def test_a_fleet_is_enrolled_in_one_call_or_not_at_all(site, job):
    job.serve()
    command = [
        "enroll",
        "job.toml",
        "--names",
        "names",
        "-o",
        "fleet",
        "--server",
        job.server.address,
    ]
    (site.folder / "names").write_text("a\nb\na\n")
    assert '"a" is given twice' in site.run(*command, code=1)
    assert not (site.folder / "fleet").exists()
    (site.folder / "names").write_text("a\n\n ../Zürich \n", encoding="utf-8-sig", newline="\r\n")
    site.run(*command)
    files = sorted((site.folder / "fleet").iterdir())
    assert [file.name for file in files] == ["%2E.%2FZürich.toml", "a.toml"]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    deliver(fedpress.Client(files[0]))
    assert site.round(1)["participants"][0]["name"] == "../Zürich"


def delivers_to(server_name, credentials):
    try:
        return deliver(fedpress.Client(credentials, server_name=server_name)).accepted
    except fedpress.Error:
        return False


@both_doors
def test_renewing_needs_no_restart_and_half_a_renewal_does_no_harm(site, job):
    server = job.serve()
    file = job.enroll("a")
    connected = fedpress.Client(file)
    deliver(connected)
    (site.folder / "tls/server.key").write_text(Party("CN=unrelated").key)
    wait_for(lambda: "does not belong to" in server.log())
    deliver(fedpress.Client(file))
    site.run("renew", "job.toml", "--host", "new.example")
    wait_for(lambda: delivers_to("new.example", file))
    assert deliver(connected).accepted
    assert deliver(fedpress.Client(file, server_name="fl.example")).accepted
    assert (site.folder / "tls/server.key").stat().st_mode & 0o777 == 0o600


def test_a_server_certificate_that_is_not_yet_valid_is_taken_up_when_it_is(site, job):
    server = job.serve()
    authority = Party.read(site.folder / "tls/ca")
    credentials = job.enroll("a")
    early = Party("CN=server", authority, days=(3 / 86400, 1), host="early.example")
    (site.folder / "tls/server.key").write_text(early.key)
    (site.folder / "tls/server.crt").write_text(early.certificate)
    wait_for(lambda: delivers_to("early.example", credentials))
    assert server.log().count("certificate is valid from") == 1


@both_doors
def test_a_certificate_that_expires_ends_a_live_connections_rights(site, job):
    job.serve()
    client = job.client(Party("CN=a", Party.read(site.folder / "tls/ca"), days=(-1, 3 / 86400)))
    deliver(client)

    def refusal():
        try:
            client.check_in()
        except fedpress.Error as error:
            return str(error)

    assert "expired" in wait_for(refusal)


OUTSIDE = """
[tls]
admins = ["operator", "lab/boss"]
[[tls.client]]
name = "clinic"
ca = "clinic.crt"
subject = { CN = "fl.clinic.example", O = "Clinic, Inc." }
issuer = { CN = "Devices" }
[[tls.client]]
name = "operator"
ca = "clinic.crt"
subject = { CN = "operator" }
[[tls.client]]
name = "lab/{cn}"
ca = "lab.crt"
"""


@both_doors
def test_outside_certificates_act_only_as_the_job_file_says(site, job):
    clinic, lab = Party("CN=Clinic root"), Party("CN=Lab root")
    (site.folder / "clinic.crt").write_text(clinic.certificate)
    (site.folder / "lab.crt").write_text(lab.certificate)
    job.serve(OUTSIDE)
    devices = Party("CN=Devices", clinic, ca=True)
    subject = r"CN=fl.clinic.example,O=Clinic\, Inc."
    look_alike = Party("CN=Devices", lab, ca=True)
    for number, (client, name) in enumerate(
        [
            (job.client(Party(subject, devices), devices), "clinic"),
            (job.client(Party(subject, look_alike), look_alike), "lab/fl.clinic.example"),
            (job.client(Party("CN=boss", lab)), "lab/boss"),
        ],
        start=1,
    ):
        deliver(client)
        assert site.round(number)["participants"][0]["name"] == name

    assert_refused(job.client(Party(subject, devices)), "intermediate authority")
    assert_refused(job.client(Party(subject, clinic)), r"no \[\[tls.client\]\]")
    assert_refused(job.client(Party("CN=printer", devices), devices), 'subject "CN=printer"')
    assert_refused(
        job.client(Party("CN=clinic", Party.read(site.folder / "tls/ca"))), "keeps the name"
    )
    assert "no admin" in site.run("pause", job.write_credentials(Party("CN=boss", lab)), code=1)
    site.run("pause", job.write_credentials(Party("CN=operator", clinic)))


@both_doors
def test_a_job_can_do_without_an_authority_of_its_own(site, job):
    root = Party("CN=Company")
    server = Party("CN=server", root, host="localhost")
    for name, pem in {
        "root": root.certificate,
        "crt": server.certificate,
        "key": server.key,
    }.items():
        (site.folder / name).write_text(pem)
    site.write_job(job="[tls]\nca = 'root'")
    assert "[[tls.client]]" in site.run("serve", "job.toml", code=1)
    tls = "[tls]\nca = ''\ncertificate = 'crt'\nkey = 'key'\n"
    job.serve(tls + "[[tls.client]]\nname = '{cn}'\nca = 'root'")
    client = job.client(Party("CN=a", root), ca=root.certificate, server_name="localhost")
    assert deliver(client).accepted


def test_only_a_listed_admins_credential_can_pause(site, job):
    server = job.serve("[tls]\nadmins = ['admin']")
    for name in ["a", "admin"]:  # The name alone is not enough.
        assert "no admin of this job" in site.run("pause", job.enroll(name), code=1)
    assert "tls.admins" in site.run("enroll", "job.toml", "b", "--admin", "-o", "b", code=1)
    with pytest.raises(fedpress.Error, match="cannot act as a client"):
        fedpress.Client(site.folder / "tls/admin.toml", server=server.address).next_task()

    client = fedpress.Client(site.folder / "a")
    site.run("pause", "job.toml")
    assert client.check_in().task is None
    server.kill()
    server.wait()
    job.serve(listen=server.address)
    wait_for(lambda: site.status()["state"] == "paused")
    assert "does not list" in site.run("resume", "job.toml", code=1)


def test_without_tls_an_admin_is_who_can_read_the_state_folder(site):
    server = site.serve_plainly(None)
    site.run("enroll", "job.toml", "admin", "-o", "a.toml")
    assert "no admin" in site.run("pause", "a.toml", code=1)
    with join(server) as client:
        task = client.next_task()
        site.run("pause", "job.toml")
        assert task.submit(task.weights, examples=1).accepted
        site.round(1)
        assert client.check_in().task is None
        site.run("resume", "job.toml")
        assert deliver(client).accepted


@both_doors
def test_a_name_is_the_same_in_either_form_of_unicode(site, job):
    root = Party("CN=Root")
    (site.folder / "root").write_text(root.certificate)
    rule = f"name = 'Bäle'\nca = 'root'\nsubject = {{ O = '{DECOMPOSED}' }}"
    job.serve(f"[tls]\nadmins = ['Ame\u0301lie']\n[[tls.client]]\n{rule}", clients=3)
    site.run("resume", job.enroll("Amélie", "--admin"))

    ours = Party.read(site.folder / "tls/ca")
    assert_refused(job.client(Party("CN=Ba\u0308le", ours)), "keeps the name")
    assert "keeps the name" in site.run("enroll", "job.toml", "Ba\u0308le", "-o", "b", code=1)
    assert deliver(job.client(Party(f"O={COMPOSED}", root))).accepted

    assert deliver(job.client(Party(f"CN={DECOMPOSED}", ours), name=COMPOSED)).accepted
    assert job.client(Party(f"CN={COMPOSED}", ours)).check_in().task is None
    deliver(fedpress.Client(job.enroll("last")))
    assert {one["name"] for one in site.round(1)["participants"]} == {"Bäle", DECOMPOSED, "last"}
