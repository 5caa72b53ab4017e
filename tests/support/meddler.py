"""Things that may stand between a client and its server, on loopback."""

import contextlib
import http.client
import socket
import ssl
import struct
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
from proxy import host_and_port, scheme_of


def field(number, value):
    """One field of a Protocol Buffers message: a whole number, or bytes."""

    def varint(rest):
        return bytes([rest]) if rest < 128 else bytes([rest & 127 | 128]) + varint(rest >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


class GrpcProxy(grpc.GenericRpcHandler):
    """A subclass's `service` decides what to do with each call."""

    def __init__(self, server):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        # One for each client, since the server limits the calls on a connection.
        self._channels = defaultdict(lambda: grpc.insecure_channel(server.address, options))
        self._server = grpc.server(ThreadPoolExecutor(200), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0)
        for channel in list(self._channels.values()):
            channel.close()

    @staticmethod
    def caller(details):
        return dict(details.invocation_metadata).get("fedpress-name-bin", b"").decode()

    def call_server(self, details, requests, context):
        metadata = [entry for entry in details.invocation_metadata if entry.key.startswith("fed")]
        channel = self._channels[self.caller(details)]
        call = channel.stream_stream(details.method)(requests, metadata=metadata)
        context.add_callback(call.cancel)
        return call


class Meddler(GrpcProxy):
    """Its attributes are by the method's name, and may change at any time."""

    def __init__(self, server, requests=None, responses=None, *, passes_trailers=True):
        """Without its trailers, a server is like one of version 0.1."""
        self.fails = {}  # The code and the message with which the proxy itself ends the call.
        self.requests = requests or {}  # A function that changes each message.
        self.responses = responses or {}
        self.calls = []
        self._passes_trailers = passes_trailers
        super().__init__(server)

    def add_to_tasks(self, fields):
        """A field that comes again overrides the first, or is merged with it."""
        self.responses["CheckIn"] = lambda answer: answer + field(1, fields)

    def service(self, details):
        method = details.method.rsplit("/", 1)[1]

        def forward(requests, context):
            self.calls.append(method)
            if failure := self.fails.get(method):
                context.abort(*failure)
            changed = map(self.requests.get(method, bytes), requests)
            call = self.call_server(details, changed, context)
            with contextlib.suppress(grpc.RpcError):
                yield from map(self.responses.get(method, bytes), call)
            if self._passes_trailers:
                context.set_trailing_metadata(call.trailing_metadata())
            context.set_code(call.code())
            context.set_details(call.details() or "")

        return grpc.stream_stream_rpc_method_handler(forward)


class Listener:
    """Calls `serve` with each connection, on a thread of its own."""

    def __init__(self, serve, like=""):
        """Its address has the scheme of the address `like`."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.address = f"{scheme_of(like)}127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[serve], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for end in [self._listener, *self._links]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @property
    def connections(self):
        return len(self._links)

    def _accept(self, serve):
        def run(link):
            with link, contextlib.suppress(OSError):
                serve(link)

        with self._listener, contextlib.suppress(OSError):
            while True:
                self._links.append(self._listener.accept()[0])
                threading.Thread(target=run, args=[self._links[-1]], daemon=True).start()


class HttpProxy(Listener):
    """Shows each request to a subclass's `inspect`, and passes all bytes on as they are."""

    def __init__(self, server):
        self._target = host_and_port(server.address)
        super().__init__(self._serve, like=server.address)

    def _serve(self, link):
        def pass_responses():
            with contextlib.suppress(OSError):
                while data := onward.recv(65536):
                    link.sendall(data)
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(self._target) as onward, link.makefile("rb") as incoming:
            threading.Thread(target=pass_responses, daemon=True).start()
            while line := incoming.readline():
                headers = http.client.parse_headers(incoming)
                body = incoming.read(int(headers.get("content-length", 0)))
                self.inspect(line.split()[1].decode(), headers, body)
                head = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
                onward.sendall(line + head.encode() + b"\r\n" + body)
            onward.shutdown(socket.SHUT_RDWR)


def keep_silent(link):
    while link.recv(65536):
        pass


def answer_in_plain_http(link):
    link.recv(65536)
    link.sendall(b"HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n")
    keep_silent(link)


def show_certificate(party, folder):
    """Gives a `serve` that shakes hands as `party`."""
    (folder / "portal.pem").write_text(party.certificate + party.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "portal.pem")
    return lambda link: context.wrap_socket(link.dup(), server_side=True).close()


def fail_in_http2(*, status=None, reset=None):
    """Gives a `serve` that ends each request with an HTTP status and a page, or with a reset.

    The numbers are those of RFC 9113, and the header is a literal of RFC 7541.
    """
    data, headers, rst_stream, settings, end_stream, end_headers = 0, 1, 3, 4, 1, 4

    def frame(kind, flags, stream, payload=b""):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    def serve(link):
        with link.makefile("rb") as incoming:
            incoming.read(24)  # The preface.
            link.sendall(frame(settings, 0, 0))
            while size := incoming.read(3):
                kind, _, stream = struct.unpack(">BBI", incoming.read(6))
                incoming.read(int.from_bytes(size))
                if kind == headers and reset:
                    link.sendall(frame(rst_stream, 0, stream, reset.to_bytes(4)))
                elif kind == headers:
                    link.sendall(
                        frame(headers, end_headers, stream, b"\x08\x03%d" % status)
                        + frame(data, end_stream, stream, b"<html>Sorry</html>")
                    )

    return serve
