"""Stands between real clients and a real server, and stops them at a step of a secure round."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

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


class Gate(grpc.GenericRpcHandler):
    """No answer to `step` or a later one gets through, until the gate is opened."""

    def __init__(self, server, step):
        self.step = step
        self.held = set()  # The names that have come to the gate.
        self.keys = []
        self._opened = threading.Event()
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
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
        self.open()

    def open(self):
        self._opened.set()

    def service(self, details):
        metadata = [entry for entry in details.invocation_metadata if entry.key.startswith("fed")]

        name = dict(metadata)["fedpress-name-bin"].decode()

        def pass_step(step):
            if step >= self.step:
                self.held.add(name)
                self._opened.wait()

        def forward(requests, context):
            if details.method.endswith("Upload"):
                pass_step(UPDATE)
            elif details.method.endswith("Secure"):
                request = next(requests)
                fields = fields_of(request)
                if fields.get(5, KEYS) == KEYS:
                    self.keys.append(fields[6])
                pass_step(fields.get(5, KEYS))
                requests = iter([request])
            try:
                call = self._channels[name].stream_stream(details.method)(
                    requests, metadata=metadata
                )
                context.add_callback(call.cancel)
                yield from call
            except (grpc.RpcError, ValueError):
                context.abort(grpc.StatusCode.UNAVAILABLE, "the gate has no server")

        return grpc.stream_stream_rpc_method_handler(forward)
