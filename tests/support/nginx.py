"""Debian's nginx, on loopback."""

import ipaddress
import json
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from harness import ROOT, free_port, wait_for
from pki import PEM, Party

PROGRAM = ROOT / "build/servers/usr/sbin/nginx"
MODULES = ROOT / "build/servers/usr/lib/nginx/modules"

# A single process leaves no worker behind when it is killed, and never changes its user.
_CONFIGURATION = """
load_module "{modules}/ngx_stream_module.so";
daemon off;
master_process off;
pid nginx.pid;
events {{}}
stream {{ {stream} }}
http {{
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    root .;
    log_format facts escape=json '{{"time": $msec, "uri": "$request_uri", "status": "$status", '
                                 '"range": "$http_range"}}';
    access_log access.log facts;
    {http}
}}
"""


class Nginx:
    """It has a port and a certificate of its own at once, so that a job can name its URL."""

    def __init__(self, site):
        self._site = site
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.url = f"https://{self.address}"
        self.folder = site.folder / f"nginx-{port}"
        self.folder.mkdir()
        self.ca = self.folder / "ca.crt"
        self._make_certificate()

    def start(self, *, http="", stream=""):
        """Paths are relative to `folder`."""
        text = _CONFIGURATION.format(modules=MODULES, http=http, stream=stream)
        (self.folder / "nginx.conf").write_text(text)
        process = self._site.start("-p", self.folder, "-c", "nginx.conf", program=PROGRAM)
        # The file is written once the ports are open.
        wait_for(lambda: (self.folder / "nginx.pid").exists() or process.poll() is not None)
        assert process.poll() is None, process.log()
        return self

    def forward(self, upstream, directives="", *, path="/", http="", tls=True, cache=False):
        """Passes requests on, with nginx's defaults for buffering and for the size of bodies."""
        if cache:
            http += "proxy_cache_path cache keys_zone=pieces:1m;"
            directives += "proxy_cache pieces; proxy_cache_lock on; proxy_cache_lock_timeout 60s;"
        return self.start(
            http=f"""{http}
            server {{
                listen {self.address} {"ssl" if tls else ""};
                ssl_certificate proxy.crt;
                ssl_certificate_key proxy.key;
                proxy_http_version 1.1;
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                location {path} {{ proxy_pass {upstream}; {directives} }}
            }}"""
        )

    def requests(self, containing=""):
        """Those that have been answered, and have that in their URI."""
        lines = (self.folder / "access.log").read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines]
        return [e | {"status": int(e["status"])} for e in entries if containing in e["uri"]]

    def statuses(self, containing=""):
        return [request["status"] for request in self.requests(containing)]

    def _make_certificate(self):
        authority = Party("CN=The proxy's authority")
        proxy = Party("CN=proxy", authority)
        host = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(proxy.x509.subject)
            .issuer_name(authority.x509.subject)
            .public_key(proxy.private_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(1))
            .not_valid_after(now + timedelta(1))
            .add_extension(x509.SubjectAlternativeName([host]), critical=False)
            .sign(authority.private_key, hashes.SHA256())
        )
        self.ca.write_text(authority.certificate)
        (self.folder / "proxy.crt").write_bytes(certificate.public_bytes(PEM))
        (self.folder / "proxy.key").write_text(proxy.key)
