"""OpenID Connect providers on loopback: Debian's Glewlwyd, and one that signs anything."""

import base64
import json
import sqlite3
import ssl
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from harness import SERVERS, fetch, free_port, wait_for

APP = "keyboard-app"


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def new_signing_key(algorithm, bits=2048):
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return rsa.generate_private_key(65537, bits)


def jwk_of(key, **fields):
    numbers = key.public_key().public_numbers()
    if isinstance(key, ec.EllipticCurvePrivateKey):
        x, y = (base64url(value.to_bytes(32)) for value in (numbers.x, numbers.y))
        return {"kty": "EC", "crv": "P-256", "x": x, "y": y} | fields
    return {
        "kty": "RSA",
        "n": base64url(numbers.n.to_bytes(key.key_size // 8)),
        "e": "AQAB",
    } | fields


def signature_by(key, message):
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(message, padding.PKCS1v15(), hashes.SHA256())
    r, s = utils.decode_dss_signature(key.sign(message, ec.ECDSA(hashes.SHA256())))
    return r.to_bytes(32) + s.to_bytes(32)


class ScriptedProvider:
    """It serves `documents` by path, and notes each request. With `tls`, it has those two files."""

    def __init__(self, cleanup, tls=None):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                provider.requests.append(self.path)
                body = json.dumps(provider.documents.get(self.path)).encode()
                self.send_response(200 if self.path in provider.documents else 503)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        cleanup.callback(server.server_close)
        cleanup.callback(server.shutdown)
        self.issuer = f"{'https' if tls else 'http'}://localhost:{server.server_port}"
        self.requests = []
        self.discovery = {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys?v=1"}
        self.documents = {"/.well-known/openid-configuration": self.discovery}
        self.rotate("first")

    def rotate(self, key_id):
        self.key_id, self.key = key_id, new_signing_key("ES256")
        self.publish(jwk_of(self.key, kid=key_id))

    def publish(self, *keys):
        self.documents["/keys?v=1"] = {"keys": keys}

    def token(self, header=None, key=None, sign=signature_by, **claims):
        """A claim that is None is left out."""
        now = int(time.time())
        claims = {
            "iss": self.issuer,
            "aud": APP,
            "sub": "u1",
            "iat": now,
            "exp": now + 600,
        } | claims
        parts = [
            {"alg": "ES256", "kid": self.key_id, "typ": "JWT"} | (header or {}),
            {name: value for name, value in claims.items() if value is not None},
        ]
        message = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        return f"{message}.{base64url(sign(key or self.key, message.encode()))}"


class Glewlwyd:
    """A provider with one app. Its users sign in by password, through the code flow."""

    REDIRECT = "http://localhost/signed-in"

    def __init__(self, site, cleanup):
        self._cleanup = cleanup
        port = free_port()
        self._api = f"http://localhost:{port}/api"
        self.issuer = f"{self._api}/oidc"
        schema = SERVERS / "../share/dbconfig-common/data/glewlwyd/install/sqlite3"
        with closing(sqlite3.connect(site.folder / "glewlwyd.db")) as database:
            database.executescript("PRAGMA synchronous = OFF;" + schema.read_text())
        (site.folder / "none").mkdir()
        modules = (SERVERS / "../lib/glewlwyd").resolve()
        (site.folder / "glewlwyd.conf").write_text(f"""
            port = {port}
            bind_address = "127.0.0.1"
            external_url = "http://localhost:{port}"
            login_url = "login.html"
            api_prefix = "api"
            log_mode = "console"
            cookie_secure = 0
            hash_algorithm = "SHA512"
            user_module_path = "{modules}/user"
            user_middleware_module_path = "none"
            client_module_path = "{modules}/client"
            user_auth_scheme_module_path = "none"
            plugin_module_path = "{modules}/plugin"
            database = {{ type = "sqlite3"; path = "glewlwyd.db"; }}
        """)
        process = site.start("--config-file=glewlwyd.conf", program=SERVERS / "glewlwyd")
        wait_for(lambda: fetch(f"http://127.0.0.1:{port}/config")[0] or process.poll() is not None)
        assert process.poll() is None, process.log()
        self._admin = self._session("admin", "password")  # As in every new database.
        self._admin.post("/mod/plugin/", json=self._plugin("RS256")).raise_for_status()
        app = {"client_id": APP, "redirect_uri": [self.REDIRECT], "authorization_type": ["code"]}
        self._admin.post("/client/", json=app | {"scope": [], "enabled": True}).raise_for_status()

    def _session(self, username, password):
        http = self._cleanup.enter_context(httpx.Client(base_url=self._api, trust_env=False))
        http.post("/auth/", json={"username": username, "password": password}).raise_for_status()
        return http

    def _plugin(self, algorithm):
        key = new_signing_key(algorithm)
        pem, bare = serialization.Encoding.PEM, serialization.NoEncryption()
        parameters = {
            "iss": self.issuer,
            "jwt-type": "ecdsa" if algorithm == "ES256" else "rsa",
            "jwt-key-size": "256",
            "key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, bare).decode(),
            "cert": key.public_key()
            .public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
            .decode(),
            "access-token-duration": 3600,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "auth-type-code-enabled": True,
            "auth-type-id-token-enabled": True,
            "jwks-show": True,
            "subject-type": "public",
            "email-claim": "mandatory",
            "allowed-scope": ["openid"],
        }
        return {"module": "oidc", "name": "oidc", "display_name": "oidc", "parameters": parameters}

    def rotate(self, algorithm):
        self._admin.put("/mod/plugin/oidc", json=self._plugin(algorithm)).raise_for_status()
        self._admin.put("/mod/plugin/oidc/reset").raise_for_status()

    def add_user(self, username, email):
        """Returns the app's sign-in for that user."""
        user = {"username": username, "password": "secret", "email": email, "scope": ["openid"]}
        self._admin.post("/user/", json=user | {"enabled": True}).raise_for_status()
        http = self._session(username, "secret")
        http.put(f"/auth/grant/{APP}", json={"scope": "openid"}).raise_for_status()
        app = {"client_id": APP, "redirect_uri": self.REDIRECT}

        def id_token():
            request = {"response_type": "code", "scope": "openid", "nonce": "n", "g_continue": ""}
            redirect = httpx.URL(http.get("/oidc/auth", params=app | request).headers["Location"])
            grant = {"grant_type": "authorization_code", "code": redirect.params["code"]}
            return http.post("/oidc/token", data=app | grant).json()["id_token"]

        return id_token
