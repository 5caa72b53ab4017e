"""A loopback TCP proxy that makes a link as bad as a test asks."""

import contextlib
import socket
import threading
import time

UP, DOWN = "up", "down"


def scheme_of(address):
    """Such as "https://", or nothing for gRPC."""
    return "".join(address.rpartition("://")[:2])


def host_and_port(address):
    host, port = address.removeprefix(scheme_of(address)).rsplit(":", 1)
    return host, int(port)


class Proxy:
    def __init__(self, address, *, tunnel=False):
        """With `tunnel`, it is an HTTP proxy that leads only to `address`."""
        self._tunnel = tunnel
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._frozen = set()
        self.lead_to(address)
        self._last_active = time.monotonic()
        scheme = "" if tunnel else scheme_of(address)
        self.address = f"{scheme}127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.requests = []
        self.moved = {UP: 0, DOWN: 0}
        self.bytes_per_second = None
        self.delay = 0  # Seconds before a new link carries anything.
        self.cut_at = {}  # By direction: when that many bytes have moved.
        self.cut_every = float("inf")  # After a cut, the next comes this many bytes later.
        self.hold = lambda direction: False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.hold = lambda direction: False
        self._sockets.append(self._listener)
        self.cut()

    def lead_to(self, address):
        """Cuts the open links, and sends later ones there."""
        self._target = host_and_port(address)
        self.cut()

    def freeze(self):
        """The open links swallow all bytes from now on, as when a NAT has forgotten them."""
        self._frozen = set(self._sockets)

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server, contextlib.suppress(OSError):
            if self._tunnel:
                request = b""
                while not request.endswith(b"\r\n\r\n") and (more := client.recv(1)):
                    request += more
                self.requests.append(request.decode())
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            time.sleep(self.delay)
            server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            server.connect(self._target)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += [client, server]
            down = threading.Thread(target=self._pump, args=[server, client, DOWN], daemon=True)
            down.start()
            self._pump(client, server, UP)
            down.join()

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(2048 if self.bytes_per_second else 65536):
                if source in self._frozen:
                    continue
                while self.hold(direction):
                    time.sleep(0.01)
                if self.moved[direction] >= self.cut_at.get(direction, float("inf")):
                    self.cut_at[direction] += self.cut_every
                    break
                self.moved[direction] += len(data)
                sink.sendall(data)
                self._last_active = time.monotonic()
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut_idle_links(self, idle, duration):
        """Blocks for `duration` seconds, and meanwhile cuts links that are idle for `idle`."""
        end = time.monotonic() + duration
        while time.monotonic() < end:
            time.sleep(0.01)
            if time.monotonic() - self._last_active > idle:
                self.cut()
