"""Signing in where no client certificate gets through, with a key or with a keystore."""

import threading
import time
import tomllib

import numpy as np
import pytest
from clients import Crowd
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from door import MB, SIGN_IN, check_in, double, noise, proof, same
from harness import wait_for
from pki import PEM, Party

import fedpress


class Keystore:
    """A key that the SDK never sees."""

    def __init__(self, kind="P-256"):
        if kind == "P-256":
            self._key = ec.generate_private_key(ec.SECP256R1())
            self._scheme = [ec.ECDSA(hashes.SHA256())]
        elif kind == "RSA":
            self._key = rsa.generate_private_key(65537, 2048)
            self._scheme = [padding.PKCS1v15(), hashes.SHA256()]
        else:
            self._key, self._scheme = ed25519.Ed25519PrivateKey.generate(), []
        self.threads = []

    def sign(self, message):
        self.threads.append(threading.get_ident())
        return self._key.sign(message, *self._scheme)

    def enroll(self, door, name="a", via=None):
        builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
        request = builder.sign(self._key, hashes.SHA256() if self._scheme else None)
        (door.site.folder / "request.pem").write_bytes(request.public_bytes(PEM))
        return door.enroll(name, "--request", "request.pem", "--keystore", via=via)


def verdict(response):
    return response.status_code, response.headers.get("Fedpress-Status")


def test_a_token_expires_and_the_next_call_gets_a_challenge(open_door):
    http = open_door(https={"token_lifetime": "2s"}).signed_in()
    assert check_in(http).status_code == 200
    wait_for(lambda: check_in(http).status_code == 401)
    assert check_in(http).headers["Fedpress-Challenge"]


def test_the_watcher_renews_a_token_while_the_app_trains_and_so_keeps_the_lease(open_door):
    door = open_door(job={"task_lease": "3s"}, https={"token_lifetime": "1s"})
    keystore = Keystore()
    task = door.client_of(keystore.enroll(door), sign=keystore.sign).next_task(timeout=60)
    trained = {"w": task.weights["w"] * 2}
    with pytest.raises(fedpress.Error) as failure:
        door.client("rival").next_task(timeout=4.5)
    assert failure.value.code == "deadline_exceeded"
    wait_for(lambda: set(keystore.threads) - {threading.get_ident()})
    assert task.submit(trained, examples=1).accepted


def test_the_watcher_outlasts_a_keystore_that_is_locked_for_a_while(open_door):
    door = open_door(
        job={"task_lease": "1s"}, selection={"extra_clients": 1}, https={"token_lifetime": "1s"}
    )
    keystore = Keystore()
    failures = []

    def sign(message):
        if failures:
            raise failures.pop()
        return keystore.sign(message)

    task = door.client_of(keystore.enroll(door), sign=sign).next_task(timeout=60)
    failures += [PermissionError("locked")] * 2
    wait_for(lambda: not failures, 20)
    assert double(door.client("rival")).accepted
    wait_for(lambda: task.cancelled, 20)


def test_a_token_that_expires_in_mid_upload_is_renewed(open_door, nginx):
    door = open_door({"w": noise(4 * MB)}, https={"token_lifetime": "1s"})
    nginx.forward(door.url)
    pauses = [2.1]

    def pause_once(progress):
        if progress.direction == "upload" and pauses:
            time.sleep(pauses.pop())

    assert double(door.client(via=nginx, progress=pause_once)).accepted
    assert 401 in nginx.statuses("/uploads/")
    assert same(door.site.model_after(1)["w"], door.model["w"] * 2)


def test_a_revocation_ends_a_token_that_has_long_to_live(site, open_door):
    door = open_door(https={"token_lifetime": "7d"})
    revoked, other = door.signed_in("a"), door.signed_in("b")
    assert "task" in check_in(other, waitMs=30_000).json()
    site.run("revoke", "job.toml", "a")
    # This long poll has no task to get, so only the revocation ends it early.
    answer = check_in(revoked, waitMs=50_000)
    assert verdict(answer) == (401, "unauthenticated")
    assert "revoked" in answer.json()["message"]
    http = door.http()
    assert "revoked" in http.post(SIGN_IN, json=proof(http, site.folder / "a.toml")).text
    assert check_in(other).status_code == 200


def test_only_a_whole_proof_gets_a_token(site, open_door):
    door = open_door()
    http, credentials = door.http(), door.enroll("a")
    good = proof(http, credentials)
    by_another = proof(http, door.enroll("b"), challenge=good["challenge"])
    stranger = Party("CN=a")
    (site.folder / "stranger.toml").write_text(
        f"certificate = '''{stranger.certificate}'''\nkey = '''{stranger.key}'''"
    )
    for wrong in [
        {"signature": by_another["signature"]},
        {"signature": ""},
        {"certificates": by_another["certificates"]},
        {"certificates": "none"},
        {"host": "localhost"},
        {"challenge": check_in(http).headers["Fedpress-Challenge"]},
        proof(http, site.folder / "stranger.toml"),
    ]:
        assert verdict(http.post(SIGN_IN, json=good | wrong)) == (401, "unauthenticated"), wrong
    token = http.post(SIGN_IN, json=good).json()["token"]
    for wrong in (token[:-1], token.replace(".", ".9", 1), good["challenge"]):
        assert check_in(http, {"Authorization": f"Bearer {wrong}"}).status_code == 401
    bearer = {"Authorization": f"Bearer {token}"}
    assert check_in(http, bearer | {"Fedpress-Name": "b"}).status_code == 403
    assert check_in(http, bearer).status_code == 200


def test_a_challenge_of_an_earlier_run_or_with_another_date_is_a_passing_failure(open_door):
    door = open_door()
    credentials = door.enroll("a")
    earlier = proof(door.http(), credentials)
    door.kill()
    http = door.serve().http()
    redated = proof(http, credentials)["challenge"].replace(".", ".9", 1)
    for stale in (earlier, proof(http, credentials, challenge=redated)):
        assert verdict(http.post(SIGN_IN, json=stale)) == (503, "unavailable")


@pytest.mark.slow_https
def test_a_challenge_lasts_two_minutes(open_door):
    door = open_door()
    http = door.http()
    request = proof(http, door.enroll("a"))
    time.sleep(100)
    assert http.post(SIGN_IN, json=request).status_code == 200
    time.sleep(22)
    assert "the challenge has expired" in http.post(SIGN_IN, json=request).text


def test_with_https_url_a_proof_for_another_host_is_refused(open_door, nginx):
    door = open_door(https={"url": ["https://fl.example.org", "https://EU.example.org:8443/fl"]})
    http, credentials = door.http(), door.enroll("a")
    for host, status in [("fl.example.org", 200), ("eu.example.org", 200), ("example.org", 401)]:
        assert http.post(SIGN_IN, json=proof(http, credentials, host)).status_code == status
    nginx.forward(door.url)
    with pytest.raises(fedpress.Error, match=r"https\.url does not list") as failure:
        door.client("b", nginx).next_task(timeout=60)
    assert failure.value.code == "unauthenticated"


@pytest.mark.parametrize("flags", [["--admin"], ["--relay", "localhost"]], ids=["admin", "relay"])
def test_an_admins_or_a_relays_credentials_cannot_act_as_a_client(open_door, flags):
    door = open_door(tls={"admins" if flags == ["--admin"] else "relays": ["boss"]})
    credentials = door.enroll("boss", *flags, via=door.grpc)
    http = door.http()
    token = http.post(SIGN_IN, json=proof(http, credentials)).json()["token"]
    http.headers["Authorization"] = f"Bearer {token}"
    assert verdict(check_in(http)) == (403, "permission_denied")
    for path in ("Admin/SetPaused", "Relay/Call"):
        assert http.post(f"/fedpress.v1.{path}", json={}).status_code == 404
    with pytest.raises(fedpress.Error, match="cannot act as a client"):
        door.client_of(credentials, server=door.url).next_task(timeout=60)


def test_a_proxys_own_certificate_does_not_name_its_clients(site, open_door, nginx):
    door = open_door()
    own = tomllib.loads(door.enroll("proxy").read_text())
    (nginx.folder / "own.pem").write_text(own["certificate"] + own["key"])
    nginx.forward(door.url, "proxy_ssl_certificate own.pem; proxy_ssl_certificate_key own.pem;")
    trust = door.trust()
    trust.load_verify_locations(nginx.ca)
    assert check_in(door.http(base_url=nginx.url, verify=trust)).status_code == 401
    assert double(door.client("phone", nginx)).accepted
    assert [who["name"] for who in site.round(1)["participants"]] == ["phone"]
    trust.load_cert_chain(nginx.folder / "own.pem")
    assert check_in(door.http(verify=trust)).status_code == 200


def test_sign_ins_are_limited_for_each_address(open_door):
    door = open_door(limits={"requests_per_second": 2}, https={"proxies": ["127.0.0.1"]})
    http = door.http()
    request = proof(http, door.enroll("a"))

    def sign_in(address):
        return http.post(SIGN_IN, json=request, headers={"X-Forwarded-For": address})

    refusal = next(a for a in (sign_in("192.0.2.1") for _ in range(200)) if a.status_code != 200)
    assert verdict(refusal) == (503, "unavailable")
    assert "2 times a second" in refusal.text
    assert sign_in("192.0.2.2").status_code == 200
    wait_for(lambda: sign_in("192.0.2.1").status_code == 200)


def test_keys_of_each_kind_stay_in_their_keystores_through_a_secure_round(site, open_door):
    door = open_door(
        {"w": np.zeros(2000, np.float32)},
        job={"clients_per_round": 3},
        privacy={"secure_aggregation": True, "bits": 16},
    )
    keystores = {kind: Keystore(kind) for kind in ("P-256", "RSA", "Ed25519")}
    clients = [door.client_of(k.enroll(door, name), sign=k.sign) for name, k in keystores.items()]
    with Crowd() as crowd:
        crowd.run_round(clients, [1, 2, 6])
    np.testing.assert_allclose(site.model_after(1)["w"], 3, atol=0.01)
    assert all(len(keystore.threads) >= 2 for keystore in keystores.values())


def locked(signature):
    raise RuntimeError("the phone is locked")


def as_two_numbers(signature):
    return b"".join(number.to_bytes(32) for number in utils.decode_dss_signature(signature))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(locked, "the phone is locked"), (as_two_numbers, "ECDSA in DER"), (bytes.hex, "callback")],
)
def test_a_failing_keystore_is_named_and_costs_no_update(open_door, fault, message):
    door = open_door()
    keystore, faults = Keystore(), []

    def sign(statement):
        return (faults[0] if faults else bytes)(keystore.sign(statement))

    client = door.client_of(keystore.enroll(door), sign=sign)
    task = client.next_task(timeout=60)
    trained = {"w": task.weights["w"] * 2}
    faults.append(fault)
    door.kill()  # A token ends with the server's run.
    door.serve()
    with pytest.raises(fedpress.Error, match=message) as failure:
        task.submit(trained, examples=1, timeout=60)
    assert failure.value.code == "unauthenticated"
    assert client.pending.round == 1
    faults.clear()
    assert client.next_task(timeout=60).round == 2
    assert same(door.site.model_after(1)["w"], trained["w"])


def test_a_client_needs_one_of_a_key_and_a_keystore_and_grpc_needs_the_key(make_door):
    door, keystore = make_door(), Keystore()
    keyless = keystore.enroll(door)
    for credentials, options, message in [
        (keyless, {}, "expected a key, or a signing callback"),
        (keyless, {"sign": b"key"}, "sign: expected a function"),
        (keyless, {"sign": keystore.sign, "server": door.grpc}, "needs a URL"),
        (door.enroll("b"), {"sign": keystore.sign}, "not both"),
    ]:
        with pytest.raises(fedpress.Error, match=message):
            fedpress.Client(credentials, **options)
