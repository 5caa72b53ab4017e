import hmac
import json
import time

import pytest
from clients import deliver
from enrolling import enrol, fields_of, name_in, new_key, user_name
from harness import both_doors, wait_for
from pki import Party
from providers import APP, Glewlwyd, ScriptedProvider, base64url, claims_of, jwk_of, new_signing_key


@pytest.fixture
def provider(cleanup):
    return ScriptedProvider(cleanup)


@pytest.fixture
def serve_for(make_fleet):
    """Returns the fleet, with the file that its app ships as `app`."""

    def serve(provider, enrolment=None, selection=None, **settings):
        providers = [{"issuer": provider.issuer, "audience": APP} | settings]
        enrolment = {"provider": providers} | (enrolment or {})
        fleet = make_fleet(enrolment=enrolment, selection=selection or {})
        fleet.app = fleet.invite("--sign-in")
        return fleet.serve()

    return serve


def verdict(http, token):
    """The answer, once the server may ask the provider again."""
    [answer] = wait_for(lambda: [a] if (a := enrol(http, idToken=token)).status_code != 503 else [])
    return answer.json()


@pytest.mark.parametrize("door", ["grpc", pytest.param("https", marks=pytest.mark.fleet)])
def test_users_of_a_real_provider_enrol_through_its_change_of_keys(site, cleanup, serve_for):
    provider = Glewlwyd(site, cleanup)
    first, second = (provider.add_user(name, f"{name}@example.org") for name in ("one", "two"))
    selection = {"require_verified": {"mail": "one@example.org"}}
    fleet = serve_for(provider, selection=selection, attributes={"mail": "email"})
    assert "invitation" not in fields_of(fleet.app)
    assert deliver(fleet.device(fleet.app, "phone", id_token=first)).accepted
    name = user_name(provider.issuer, claims_of(first())["sub"])
    assert site.round(1)["participants"][0]["name"] == name
    fleet.assert_refused(fleet.app, "b", '"two@example.org"', "permission_denied", id_token=second)

    stale = first()
    provider.rotate("ES256")
    assert name_in(fleet.visit(fleet.app, "tablet", id_token=first)) == name
    fleet.assert_refused(fleet.app, "c", "not signed by a key of", id_token=lambda: stale)
    assert stale.split(".")[2] not in fleet.server.log()


def test_each_claim_of_a_token_is_checked(provider, serve_for):
    http = serve_for(provider, attributes={"plan": "plan"}).http()
    token, now = provider.token, int(time.time())

    def by_secret(key, message):
        return hmac.digest(json.dumps(jwk_of(key)).encode(), message, "sha256")

    for bad, cause in [
        (token(iss=provider.issuer + "/"), "has the issuer"),
        (token(iss=None), "has the issuer"),
        (token(aud="another-app"), "does not list"),
        (token(aud=None), "does not list"),
        (token(aud={"a": APP}), "does not list"),
        (token(aud=[APP, "api"]), "other audiences too"),
        (token(aud=[APP, "api"], azp="api"), "other audiences too"),
        (token(exp=now - 70), "expired"),
        (token(exp=None), "no expiry"),
        (token(exp=str(now + 600)), "no expiry"),
        (token(nbf=now + 600), "not valid yet"),
        (token(iat=now + 600), "not valid yet"),
        (token(sub=None), "no subject"),
        (token({"alg": "none"}, sign=lambda *_: b""), "algorithm"),
        (token({"alg": "HS256"}, sign=by_secret), "algorithm"),
        (token({"alg": "ES384"}), "algorithm"),
        (token({"typ": "at+jwt"}), "expected an ID token"),
        (token({"crit": ["b64"]}), "critical"),
        *((junk, "expected an ID token") for junk in ("", "..", "a.b", token() + ".x", "ü.ü.ü")),
        ("A===.A===.AA", "expected an ID token"),
        (token().rpartition(".")[0] + ".A===", "expected an ID token"),
        (f"{base64url(b'[' * 4000)}.{base64url(b'[' * 4000)}.", "expected an ID token"),
    ]:
        answer = enrol(http, idToken=bad)
        assert (answer.status_code, cause in answer.text) == (401, True), answer.text
    assert provider.requests == []
    for good in (
        token(),
        token(aud=[APP]),
        token(aud=[APP, "api"], azp=APP),
        token(plan=[1]) + "\n",
    ):
        assert verdict(http, good)["name"] == user_name(provider.issuer, "u1")
    assert "do not fit" in verdict(http, token(plan="x" * 200))["message"]
    assert len(provider.requests) == 2


@pytest.mark.fleet
def test_only_the_providers_own_signing_keys_count(provider, serve_for):
    weak, strong, other = new_signing_key("RS256", 1024), new_signing_key("RS256"), new_key()
    provider.publish(
        *(
            None,
            {"kty": "RSA"},
            {"kty": "EC", "crv": "P-256", "x": "AA"},
            {"kty": "oct", "k": "AA"},
            {"kty": "RSA", "n": "A===", "e": "AQAB"},
        ),
        jwk_of(weak, kid="weak"),
        jwk_of(strong, kid="strong", alg="RS256"),
        jwk_of(other, kid="sealing", use="enc"),
        jwk_of(provider.key, kid="first"),
    )
    http = serve_for(provider).http()
    assert "name" in verdict(http, provider.token({"alg": "RS256", "kid": "strong"}, strong))
    assert "name" in verdict(http, provider.token({"kid": None}))
    for id_, algorithm, key in [("weak", "RS256", weak), ("sealing", "ES256", other)]:
        refusal = verdict(http, provider.token({"alg": algorithm, "kid": id_}, key))["message"]
        assert f'cannot use the key "{id_}"' in refusal
    for bad in [
        provider.token({"alg": "RS256", "kid": None}, weak),
        provider.token({"jwk": jwk_of(other), "jku": f"{provider.issuer}/mine"}, other),
        provider.token({"alg": "RS256"}),
        provider.token(sign=lambda *_: bytes(64)),
        provider.token(sign=lambda *_: b"x"),
        provider.token(sign=lambda *_: b""),
    ]:
        assert "not signed by a key of" in verdict(http, bad)["message"]
    assert "/mine" not in provider.requests


@pytest.mark.fleet
def test_forged_tokens_do_not_flood_the_provider(provider, serve_for):
    http = serve_for(provider).http()
    began = time.monotonic()
    for number in range(100):
        assert enrol(http, idToken=provider.token({"kid": str(number)})).status_code in (401, 503)
    assert len(provider.requests) <= 2 * (1 + (time.monotonic() - began) / 2)


@pytest.mark.fleet
def test_keys_outlast_an_outage_and_not_their_withdrawal(provider, serve_for):
    http = serve_for(provider, refresh_keys_every="1s").http()
    token = provider.token()
    assert "name" in verdict(http, token)
    documents, provider.documents = provider.documents, {}
    wait_for(lambda: enrol(http, idToken=token).raise_for_status() and len(provider.requests) > 2)
    provider.documents = documents
    provider.rotate("second")
    wait_for(lambda: "not signed by" in enrol(http, idToken=token).text)


@pytest.mark.fleet
@pytest.mark.parametrize(
    ("host", "trusted", "discovery", "cause"),
    [
        ("localhost", True, {}, '"name"'),
        ("localhost", False, {}, "is not trusted"),
        ("other.example", True, {}, "is not trusted"),
        ("localhost", True, {"issuer": "https://localhost"}, "calls itself"),
        ("localhost", True, {"jwks_uri": "http://localhost:1/keys"}, "has no TLS"),
        ("localhost", True, {"padding": "x" * 2_000_000}, "has more than"),
    ],
)
def test_keys_come_only_from_the_issuer(site, cleanup, serve_for, host, trusted, discovery, cause):
    root = Party("CN=root")
    own = Party("CN=provider", root, host=host)
    (site.folder / "idp.pem").write_text(own.certificate + own.key)
    (site.folder / "idp-ca.crt").write_text((root if trusted else Party("CN=root")).certificate)
    provider = ScriptedProvider(cleanup, tls=[site.folder / "idp.pem"])
    provider.discovery |= discovery
    assert (
        cause in enrol(serve_for(provider, ca="idp-ca.crt").http(), idToken=provider.token()).text
    )


def test_the_url_of_the_keys_may_have_a_query_and_no_path(provider, serve_for):
    provider.discovery["jwks_uri"] = f"{provider.issuer}?keys=a/b"
    provider.documents["/?keys=a/b"] = provider.documents.pop("/keys?v=1")
    answer = enrol(serve_for(provider).http(), idToken=provider.token())
    assert answer.status_code == 200, answer.text


@pytest.mark.fleet
@both_doors
def test_a_user_renews_without_a_token_until_a_sign_in_is_due(site, provider, serve_for):
    fleet = serve_for(provider, {"certificate_lifetime": "2s"}, sign_in_every="6s")
    asked = []

    def id_token():
        asked.append(True)
        return provider.token()

    first = fleet.visit(fleet.app, "a", id_token=id_token)
    time.sleep(1.5)
    assert fleet.visit(fleet.app, "a", id_token=id_token) != first
    assert len(asked) == 1
    time.sleep(5)
    fleet.assert_refused(fleet.app, "a", "has to sign in again, and .* set the option id_token")
    assert name_in(fleet.visit(fleet.app, "a", id_token=id_token)) == name_in(first)
    site.run("revoke", "job.toml", name_in(first))
    fleet.assert_refused(fleet.app, "another phone", "is revoked", id_token=id_token)


def test_mistakes_in_a_providers_settings_are_named(site, make_fleet):
    good = {"issuer": "https://id.example.org", "audience": APP}
    for providers, cause in [
        ([{"audience": APP}], "provider.issuer: required"),
        ([good | {"audience": ""}], "provider.audience: required"),
        ([good | {"issuer": "http://id.example.org"}], "expected https://"),
        ([good | {"issuer": "id.example.org"}], "provider.issuer: expected"),
        (
            [good | {"issuer": "https://id.example.org/.well-known/openid-configuration"}],
            "leave out",
        ),
        ([good | {"algorithms": ["HS256"]}], "expected some of RS256"),
        ([good | {"ca": "absent.crt"}], "absent.crt"),
        ([good, good], "listed twice"),
    ]:
        make_fleet(enrolment={"provider": providers})
        assert cause in site.run("serve", "job.toml", "--check", code=1)
