"""A job with both doors, and the ways in which these tests reach it."""

import base64
import socket
import ssl
import tomllib

import httpx
import numpy as np
import tomli_w
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import free_port
from proxy import Proxy
from safetensors.numpy import save_file

import fedpress

MB = 1_000_000
CHECK_IN = "/fedpress.v1.Federation/CheckIn"
SIGN_IN = "/fedpress.v1.Https/SignIn"


def noise(size, seed=0):
    """About `size` bytes of whole numbers, whose sums and halves are exact."""
    return np.random.default_rng(seed).integers(-(2**16), 2**16, size // 4).astype(np.float32)


def double(client):
    """Unlike a constant step, this makes an update in which no two chunks are alike."""
    task = client.next_task(timeout=60)
    return task.submit({"w": task.fetch(timeout=60)["w"] * 2}, examples=1, timeout=60)


def same(left, right):
    return left.tobytes() == right.tobytes()


class Door:
    """Unless `tables` say otherwise, it has TLS, no compression and one client in a round."""

    def __init__(self, site, cleanup, model=None, **tables):
        self.site = site
        self._cleanup = cleanup
        self.model = model or {"w": noise(8000)}
        self.grpc = f"127.0.0.1:{free_port()}"
        self.address = f"127.0.0.1:{free_port()}"
        save_file(self.model, site.folder / "model.safetensors")
        if not (site.folder / "tls").exists():
            site.run("init", ".", "--model", "model.safetensors")
        defaults = {
            "server": {"listen": self.grpc, "https": self.address, "monitor": ""},
            "job": {"model": "model.safetensors", "clients_per_round": 1},
            "compression": {"download": ["none"], "upload": ["none"]},
        }
        if "budget_bits" in tables.get("compression", {}):
            del defaults["compression"]["upload"]
        job = tables | {name: keys | tables.get(name, {}) for name, keys in defaults.items()}
        (site.folder / "job.toml").write_text(tomli_w.dumps(job))
        has_tls = job.get("https", {}).get("tls", not job["server"].get("insecure"))
        self._scheme = "https" if has_tls else "http"
        self.url = f"{self._scheme}://{self.address}"

    def serve(self, *flags):
        self.server = self.site.serve(*flags)
        return self

    def kill(self):
        self.server.kill()
        self.server.wait()

    def meter(self, transport="https"):
        """A TCP proxy in front of one door. Clients dial its `server`."""
        is_grpc = transport == "grpc"
        proxy = self._cleanup.enter_context(Proxy(self.grpc if is_grpc else self.address))
        proxy.server = proxy.address if is_grpc else f"{self._scheme}://{proxy.address}"
        return proxy

    def enroll(self, name, *flags, via=None):
        """`via` is what to dial, or an nginx. By default it is the HTTPS door."""
        path = self.site.folder / f"{name}.toml"
        path.unlink(missing_ok=True)
        if hasattr(via, "ca"):
            via, flags = via.url, (*flags, "--server-ca", via.ca)
        self.site.run("enroll", "job.toml", name, "-o", path, "--server", via or self.url, *flags)
        return path

    def client(self, name="a", via=None, **options):
        return self.client_of(self.enroll(name, via=via), **options)

    def client_of(self, credentials, **options):
        return self._cleanup.enter_context(fedpress.Client(credentials, **options))

    def trust(self):
        return ssl.create_default_context(cafile=self.site.folder / "tls/ca.crt")

    def http(self, **options):
        """A stock HTTP client, which shows no certificate."""
        options = {"base_url": self.url, "verify": self.trust(), "timeout": 60} | options
        return self._cleanup.enter_context(httpx.Client(trust_env=False, **options))

    def signed_in(self, name="a"):
        http = self.http()
        token = http.post(SIGN_IN, json=proof(http, self.enroll(name))).json()["token"]
        http.headers["Authorization"] = f"Bearer {token}"
        return http

    def connect(self, address=None, source="127.0.0.1"):
        """A TCP connection, by default to the HTTPS door."""
        host, port = (address or self.address).split(":")
        link = socket.create_connection((host, int(port)), 30, (source, 0))
        return self._cleanup.enter_context(link)

    def connect_with_tls(self, link=None):
        secured = self.trust().wrap_socket(link or self.connect(), server_hostname="127.0.0.1")
        return self._cleanup.enter_context(secured)


def check_in(http, headers=None, **request):
    return http.post(CHECK_IN, json={"protocolVersion": 1} | request, headers=headers)


def proof(http, credentials, host="127.0.0.1", challenge=None):
    """A SignInRequest, as docs/reference/protocol.md describes it."""
    fields = tomllib.loads(credentials.read_text())
    challenge = challenge or check_in(http).headers["Fedpress-Challenge"]
    key = serialization.load_pem_private_key(fields["key"].encode(), None)
    statement = f"fedpress sign-in\n{host}\n{challenge}".encode()
    return {
        "certificates": fields["certificate"],
        "challenge": challenge,
        "host": host,
        "signature": base64.b64encode(key.sign(statement, ec.ECDSA(hashes.SHA256()))).decode(),
    }


def read_to_end(link):
    return b"".join(iter(lambda: link.recv(65536), b""))
