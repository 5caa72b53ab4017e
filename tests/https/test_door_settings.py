"""`enroll` for the HTTPS door, and the job file's [https] table."""

import subprocess
import tomllib

import pytest
from door import double
from harness import BUILD
from pki import Party

import fedpress


def enroll(site, *flags):
    (site.folder / "a.toml").unlink(missing_ok=True)
    site.run("enroll", "job.toml", "a", "-o", "a.toml", *flags)
    return tomllib.loads((site.folder / "a.toml").read_text())


def test_enroll_https_writes_credentials_for_the_doors_own_port(site, open_door):
    door = open_door()
    assert enroll(site, "--https")["server"] == door.url
    assert double(door.client_of(site.folder / "a.toml")).accepted


def test_enroll_https_takes_the_jobs_url_and_server_overrides_it(site, make_door):
    make_door(https={"url": "https://FL.example.org:443/fl/"})
    assert enroll(site, "--https")["server"] == "https://fl.example.org/fl"
    assert enroll(site, "--server", "https://localhost:9")["server"] == "https://localhost:9"


def test_server_ca_replaces_the_authority_for_the_server_and_not_for_peers(site, open_door, nginx):
    door = open_door(https={"url": nginx.url})
    nginx.forward(door.url)
    own = (site.folder / "tls/ca.crt").read_text()
    fields = enroll(site, "--https", "--server-ca", nginx.ca)
    assert (fields["ca"], fields["peer_ca"]) == (nginx.ca.read_text(), own)
    fields = enroll(site, "--https", "--server-ca", "system")
    assert (fields.get("ca"), fields["peer_ca"]) == (None, own)
    with pytest.raises(fedpress.Error, match="certificate") as failure:
        door.client_of(site.folder / "a.toml").next_task(timeout=60)
    assert failure.value.code == "unauthenticated"


def test_enroll_warns_of_a_host_that_the_servers_certificate_lacks(site, make_door):
    make_door(https={"url": "https://fl.example.org"})
    command = [BUILD / "fedpress", "enroll", "job.toml", "a", "-o", "a.toml", "--https"]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True, check=True)
    assert "not valid for fl.example.org" in done.stderr
    assert "--server-ca" in done.stderr


def test_with_keystore_the_credentials_name_no_key(site, make_door):
    make_door()
    (site.folder / "a.csr").write_text(Party("CN=a").request())
    assert enroll(site, "--https", "--request", "a.csr")["key_file"] == "a.key"
    fields = enroll(site, "--https", "--request", "a.csr", "--keystore")
    assert "certificate" in fields
    assert not {"key", "key_file"} & set(fields)


def test_mistakes_in_enrolling_are_named_and_write_nothing(site, make_door):
    make_door(tls={"admins": ["a"]})
    (site.folder / "a.csr").write_text(Party("CN=a").request())
    for flags, code, words in [
        (["--https", "--set", "server.https=''"], 1, "set server.https"),
        (["--https", "--set", "https.tls=false"], 1, "set https.url"),
        (["--https", "--set", "server.https=127.0.0.1:0"], 1, "port 0"),
        (["--https", "--server", "https://localhost"], 2, "--server"),
        (["--https", "--relay=localhost", "--set=tls.relays=a", "--set=tls.admins=[]"], 1, "gRPC"),
        (["--https", "--keystore"], 2, "--request"),
        (["--https", "--server-ca", "missing.pem"], 1, "missing.pem"),
        (["--https", "--server-ca", "a.csr"], 1, "a.csr"),
        (["--request", "a.csr", "--keystore"], 1, "--keystore needs a URL"),
        (["--server-ca", "system"], 1, "needs a URL"),
        (["--server", "http://localhost"], 1, "expected https://"),
        (["--server", "ftp://localhost"], 1, "https://"),
        (["--server", "https://localhost/fl?a=b"], 1, "--server"),
        (["--server", "https://me:secret@localhost"], 1, "--server"),
        (["--server", "https://localhost,localhost:7878"], 1, "--server"),
    ]:
        assert words in site.run("enroll", "job.toml", "a", "-o", "a.toml", *flags, code=code)
        assert not (site.folder / "a.toml").exists()


def test_mistakes_in_the_job_file_are_named_with_their_key(site, make_door):
    for key, value, words in [
        ("url", "fl.example.org", "https://"),
        ("url", "http://fl.example.org", "in the clear"),
        ("tls", "no", "true or false"),
        ("proxies", ["proxy.example.org"], "proxy.example.org"),
        ("proxies", ["10.0.0.0/33"], "10.0.0.0/33"),
        ("proxy_protocol", True, "https.proxies, which lists none"),
        ("origins", ["https://app.example.org/page"], "an origin has no path"),
        ("origins", ["app.example.org"], "https://"),
        ("token_lifetime", "8d", "from 1 s to 7 d"),
        ("piece_lifetime", "8d", "from 1 s to 7 d"),
    ]:
        make_door(https={key: value})
        error = site.run("serve", "job.toml", "--check", code=1)
        assert f"https.{key}" in error
        assert words in error
    make_door(https={"origin": "*"})
    assert 'did you mean "origins"' in site.run("serve", "job.toml", "--check", code=1)
    make_door(server={"https": "https://fl.example.org"})
    assert "a URL goes in https.url" in site.run("serve", "job.toml", "--check", code=1)
    make_door(server={"insecure": True}, https={"tls": True})
    assert "at both doors" in site.run("serve", "job.toml", "--check", code=1)


def test_a_port_that_is_taken_is_named_with_its_key(site, make_door, nginx):
    door = make_door()
    nginx.forward(door.url)
    for taken, words in [(nginx.address, "in use"), (door.grpc, "server.listen has this address")]:
        error = site.run("serve", "job.toml", "--set", f"server.https={taken}", code=1)
        assert "server.https" in error
        assert words in error


def test_a_client_that_dials_the_wrong_door_is_told_so(open_door):
    door = open_door()
    with pytest.raises(fedpress.Error, match=f"dial https://{door.address}"):
        door.client(via=door.address).next_task(timeout=60)


def test_a_door_on_a_port_that_a_wildcard_takes_is_refused(site, make_door):
    make_door(server={"listen": "127.0.0.1:7878", "https": "0.0.0.0:7878"})
    failure = site.run("serve", "job.toml", "--check", code=1)
    assert "server.https: server.listen has this address" in failure
