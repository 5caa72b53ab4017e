"""Finding and rewriting the fields of messages, without the project's own parsers."""

import ctypes
import struct

from gate import fields_of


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
