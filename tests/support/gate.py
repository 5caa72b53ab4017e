"""Stands between real clients and a real server, and stops them at a step of a secure round."""

import threading
import urllib.parse

import grpc
from meddler import GrpcProxy, HttpProxy
from proxy import scheme_of

KEYS, SHARES, SIZES, REVEAL_SIZES, UPDATE, REVEAL_UPDATE = range(6)


def fields_of(message):
    """The top-level fields of a Protocol Buffers message, by number."""
    rest, fields = iter(message), {}

    def varint(byte):
        return byte if byte < 128 else byte - 128 + (varint(next(rest)) << 7)

    for first in rest:
        number, kind = divmod(varint(first), 8)
        size = 8 if kind == 1 else varint(next(rest))
        fields[number] = size if kind == 0 else bytes(next(rest) for _ in range(size))
    return fields


class Gate:
    """No answer to `step` or a later one gets through, until the gate is opened."""

    def __init__(self, server, step):
        self.step = step
        self.held = set()  # The names that have come to the gate.
        self.keys = []
        self._opened = threading.Event()
        super().__init__(server)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.open()

    def open(self):
        self._opened.set()

    def pass_step(self, name, step):
        if step >= self.step:
            self.held.add(name)
            self._opened.wait()

    def pass_answer(self, name, request):
        fields = fields_of(request)
        if fields.get(5, KEYS) == KEYS:
            self.keys.append(fields[6])
        self.pass_step(name, fields.get(5, KEYS))


class GrpcGate(Gate, GrpcProxy):
    def service(self, details):
        def forward(requests, context):
            if details.method.endswith("Upload"):
                self.pass_step(self.caller(details), UPDATE)
            elif details.method.endswith("Secure"):
                request = next(requests)
                self.pass_answer(self.caller(details), request)
                requests = iter([request])
            try:
                yield from self.call_server(details, requests, context)
            except (grpc.RpcError, ValueError):
                context.abort(grpc.StatusCode.UNAVAILABLE, "the gate has no server")

        return grpc.stream_stream_rpc_method_handler(forward)


class HttpGate(Gate, HttpProxy):
    def inspect(self, path, headers, body):
        name = urllib.parse.unquote(headers.get("fedpress-name", ""))
        if path.endswith("OpenUpload"):
            self.pass_step(name, UPDATE)
        elif path.endswith("Secure"):
            self.pass_answer(name, body)


def gate_to(server, step):
    return (HttpGate if scheme_of(server.address) else GrpcGate)(server, step)
