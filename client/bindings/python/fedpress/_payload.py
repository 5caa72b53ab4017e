"""Bytes that only a job's own rule understands."""

from __future__ import annotations

import operator

import numpy as np
import numpy.typing as npt

from fedpress._errors import Error

_COUNT_BYTES = 8


class Payload(bytes):
    """Bytes in a model, such as a forest of trees, which an `aggregate` hook combines.

    The first model's `capacity` is the most that a client or the hook may put there. What is not
    used of it is compressed away in transfers, but takes memory and disk. Everywhere but in the
    first model, plain bytes will do.
    """

    capacity: int

    def __new__(cls, data: bytes | bytearray | memoryview = b"", capacity: int = 2**20) -> Payload:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise Error(f"a payload is bytes, got {type(data).__name__}")
        payload = super().__new__(cls, data)
        payload.capacity = operator.index(capacity)
        if len(payload) > capacity:
            raise Error(
                f"a payload has {len(payload)} bytes, and its capacity is {capacity}; "
                "the first model sets that"
            )
        return payload

    def __getnewargs__(self) -> tuple[bytes, int]:  # type: ignore[override]
        return bytes(self), self.capacity


def capacity_of(tensor_bytes: int) -> int:
    return tensor_bytes - _COUNT_BYTES


def pack(payload: Payload) -> npt.NDArray[np.uint8]:
    tensor = np.zeros(_COUNT_BYTES + payload.capacity, np.uint8)
    used = len(payload).to_bytes(_COUNT_BYTES, "little") + payload
    tensor[: len(used)] = np.frombuffer(used, np.uint8)
    return tensor


def unpack(tensor: npt.NDArray[np.uint8]) -> Payload:
    """A count beyond the tensor, as a faulty client may send, gives all that is there."""
    count = int.from_bytes(tensor[:_COUNT_BYTES].tobytes(), "little")
    return Payload(tensor[_COUNT_BYTES:][:count].tobytes(), capacity_of(tensor.size))
