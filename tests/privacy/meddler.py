"""Stands between real clients and a real server, and rewrites what one of them says."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
from gate import fields_of


class Meddler(grpc.GenericRpcHandler):
    """`requests` and `responses` map a method's name to a function of a message's bytes."""

    def __init__(self, server, requests=None, responses=None):
        self._requests, self._responses = requests or {}, responses or {}
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(server.address, options)
        self._server = grpc.server(ThreadPoolExecutor(32), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0)
        self._channel.close()

    def service(self, details):
        metadata = [entry for entry in details.invocation_metadata if entry.key.startswith("fed")]
        method = details.method.rsplit("/", 1)[1]

        def forward(requests, context):
            try:
                call = self._channel.stream_stream(details.method)(
                    map(self._requests.get(method, bytes), requests), metadata=metadata
                )
                context.add_callback(call.cancel)
                yield from map(self._responses.get(method, bytes), call)
            except (grpc.RpcError, ValueError):
                context.abort(grpc.StatusCode.UNAVAILABLE, "the meddler has no server")

        return grpc.stream_stream_rpc_method_handler(forward)


def rewritten(message, path, rewrite):
    """With `rewrite` applied to the nested field of these numbers, whose length it must keep."""
    if not path:
        return rewrite(message)
    field = fields_of(message).get(path[0])
    if field is None:
        return message
    start = message.rindex(field)
    return message[:start] + rewritten(field, path[1:], rewrite) + message[start + len(field) :]


def field_at(flatbuffer, number, root=0):
    """Where the root table's field of this number, from 0, lies; None if it is absent."""
    table = root + struct.unpack_from("<I", flatbuffer, root)[0]
    vtable = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", flatbuffer, vtable)[0]:
        return None
    offset = struct.unpack_from("<H", flatbuffer, vtable + 4 + 2 * number)[0]
    return table + offset if offset else None


def vector_at(flatbuffer, number, root=0):
    """The slice that a field's vector of bytes takes."""
    field = field_at(flatbuffer, number, root)
    start = field + struct.unpack_from("<I", flatbuffer, field)[0] + 4
    return slice(start, start + struct.unpack_from("<I", flatbuffer, start - 4)[0])


def xxh3(data, seed=0):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.restype = ctypes.c_uint64
    return function(bytes(data), ctypes.c_size_t(len(data)), ctypes.c_uint64(seed % 2**64))
