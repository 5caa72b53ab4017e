"""Debian's etcd, on loopback."""

import base64
import http.client
import json

from harness import SERVERS, free_port, wait_for


class Etcd:
    def __init__(self, site, members=1, tls=False, name="etcd"):
        """With `tls`, it uses the files in etcd/tls, and takes only that authority's clients."""
        self._site = site
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(members)]
        peers = [f"http://127.0.0.1:{free_port()}" for _ in range(members)]
        everyone = ",".join(f"{i}={peer}" for i, peer in enumerate(peers))
        self._flags = []
        for i, (address, peer) in enumerate(zip(self.addresses, peers, strict=True)):
            url = f"{'https' if tls else 'http'}://{address}"
            flags = [f"--name={i}", f"--data-dir={name}-{i}", f"--initial-cluster={everyone}"]
            flags += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
            flags += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
            if tls:
                flags += ["--cert-file=etcd/tls/server.crt", "--key-file=etcd/tls/server.key"]
                flags += ["--client-cert-auth", "--trusted-ca-file=etcd/tls/ca.crt"]
            self._flags.append(flags)
        self.start()

    def start(self):
        self.members = [self._site.start(*flags, program=SERVERS / "etcd") for flags in self._flags]
        wait_for(lambda: all("ready to serve" in member.log() for member in self.members))

    def delete(self, key):
        connection = http.client.HTTPConnection(self.addresses[0])
        request = {"key": base64.b64encode(key.encode()).decode()}
        connection.request("POST", "/v3/kv/deleterange", json.dumps(request))
        assert json.load(connection.getresponse())["deleted"] == "1"

    def kill(self):
        for member in self.members:
            member.kill()
            member.wait()
