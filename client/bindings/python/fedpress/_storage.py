"""Arrays as bytes and as files."""

import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fedpress import _native
from fedpress._arrays import Array, entries, from_bytes, to_raw
from fedpress._errors import Error
from fedpress._payload import Payload, unpack

FilePath: TypeAlias = str | os.PathLike[str]

# An export has this note, followed by the name, for each tensor that the sites kept to themselves.
LOCAL_NOTE = "fedpress.local:"
# And this one if it has only what the job trained.
TRAINABLE_NOTE = "fedpress.trainable_only"
# Any model may state a tensor's role like this.
ROLE_NOTE = "fedpress.role:"
# Or the tensor to which it is tied.
TIE_NOTE = "fedpress.same_as:"

CONTROL_PREFIX = "scaffold/"  # Of the tensors that hold the control variate of SCAFFOLD.


class _Export(dict[str, Array]):
    """An export's arrays, which remember its notes on how to load them."""

    notes: dict[str, str]
    # `save` does not write these, since its caller may have made the arrays into something else.
    roles_and_ties: dict[str, str]


def with_notes(
    weights: dict[str, Any], notes: dict[str, str], roles_and_ties: dict[str, str] | None = None
) -> dict[str, Any]:
    if not notes and not roles_and_ties:
        return weights
    export = _Export(weights)
    export.notes, export.roles_and_ties = notes, roles_and_ties or {}
    return export


def notes_on(weights: Mapping[str, Any]) -> dict[str, str]:
    return weights.notes if isinstance(weights, _Export) else {}


def all_notes_on(weights: Mapping[str, Any]) -> dict[str, str]:
    return weights.roles_and_ties | weights.notes if isinstance(weights, _Export) else {}


def encode(array: Any, codec: str, *, seed: int = 0, plugins: Iterable[FilePath] = ()) -> bytes:
    """Self-describing bytes. `codec` is a spec, such as "quant:bits=4"."""
    if not isinstance(codec, str):
        raise Error(f'expected a codec such as "quant:bits=4", got {codec!r:.80}')
    seed = operator.index(seed) % 2**64
    return _native.encode(to_raw("array", array), codec, seed, paths(plugins))


def decode(blob: bytes | bytearray | memoryview, *, plugins: Iterable[FilePath] = ()) -> Array:
    """The array that `encode` was given, in its dtype and shape, as the codec kept it."""
    data = blob if isinstance(blob, bytes) else bytes(memoryview(blob))
    return _to_array(_native.decode(data, paths(plugins)))


def save(
    weights: Mapping[str, Any], path: FilePath, *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a safetensors file, such as a job's first model, in one step."""
    for key, text in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise Error(f"metadata must map strings to strings, got {key!r}: {text!r:.80}")
    tensors = [to_raw(name, value) for name, value in entries(weights)]
    roles = {ROLE_NOTE + name: "payload" for name in weights if isinstance(weights[name], Payload)}
    _native.save(tensors, notes_on(weights) | roles | dict(metadata or {}), os.fsencode(path))


def load(path: FilePath) -> dict[str, Array]:
    """Reads a safetensors file, or the shards that an index.json names."""
    weights: dict[str, Any] = {
        name: _to_array(tensor) for name, tensor in _native.load(os.fsencode(path)).items()
    }
    metadata = metadata_of(path)
    for name in weights:
        if metadata.get(ROLE_NOTE + name) == "payload" and weights[name].dtype == np.uint8:
            weights[name] = unpack(weights[name].reshape(-1))
    notes = {
        key: text
        for key, text in metadata.items()
        if key.startswith((LOCAL_NOTE, TRAINABLE_NOTE))
        or (key.startswith(ROLE_NOTE) and text == "sum")
    }
    roles_and_ties = {
        key: text for key, text in metadata.items() if key.startswith((ROLE_NOTE, TIE_NOTE))
    }
    return with_notes(weights, notes, roles_and_ties)


def metadata_of(path: FilePath) -> dict[str, str]:
    """Of a file that the SDK has found valid. A model with notes is never sharded."""
    return {} if os.fsdecode(path).lower().endswith(".json") else TensorFile(path).metadata


class TensorFile(Mapping[str, Array]):
    """A safetensors file that is known to be valid. A tensor is read each time it is asked for."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        with open(path, "rb") as file:
            self._entries: dict[str, Any] = json.loads(
                file.read(int.from_bytes(file.read(8), "little"))
            )
            self._start = file.tell()
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", None) or {}

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        begin, end = entry["data_offsets"]
        data = np.fromfile(self._path, np.uint8, end - begin, offset=self._start + begin)
        return from_bytes(data, entry["dtype"], tuple(entry["shape"]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def take_out(self, name: str) -> Array:
        """Reads a tensor, and lists it no more."""
        array = self[name]
        del self._entries[name]
        return array


def paths(files: Iterable[FilePath] | FilePath) -> list[bytes]:
    if isinstance(files, str | os.PathLike):
        return [os.fsencode(files)]
    return [os.fsencode(file) for file in files]


def _to_array(tensor: _native.Tensor) -> Array:
    dtype, shape, size = tensor.describe()
    data = np.asarray(memoryview(tensor)) if size else np.empty(0, np.uint8)
    return from_bytes(data, dtype, shape)
