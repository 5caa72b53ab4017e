"""What an app keeps from one task to the next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedpress import _arrays, _storage
from fedpress._arrays import Array

# A task's values are set aside under its step, which is its kind and round, before its update can
# leave. They count once the client has a task of another step, unless that update was turned down.
# So a task that is done again, as after a crash, starts from the same values.


class StateInMemory:
    def __init__(self) -> None:
        self._kept: dict[str, Array] = {}
        self._aside: tuple[str, dict[str, Array]] | None = None

    def read(self, step: str) -> dict[str, Array]:
        if self._aside is not None and self._aside[0] != step:
            self._kept = self._aside[1]
        self._aside = None
        return _copy_of(self._kept)

    def set_aside(self, step: str, values: Mapping[str, Any]) -> None:
        self._aside = step, _copy_of(values)

    def drop(self, step: str) -> None:
        if self._aside is not None and self._aside[0] == step:
            self._aside = None


class StateInFolder:
    def __init__(self, folder: Path) -> None:
        self._kept = folder / "state.safetensors"
        self._aside = folder / "next-state.safetensors"

    def read(self, step: str) -> dict[str, Array]:
        self.drop(step)
        if self._aside.exists():
            self._aside.replace(self._kept)
        return _storage.load(self._kept) if self._kept.exists() else {}

    def set_aside(self, step: str, values: Mapping[str, Any]) -> None:
        self._aside.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _storage.save(_arrays_of(values), self._aside, metadata={"step": step})

    def drop(self, step: str) -> None:
        if self._aside.exists() and _storage.TensorFile(self._aside).metadata["step"] == step:
            self._aside.unlink()


def _arrays_of(values: Mapping[str, Any]) -> dict[str, Array]:
    """As they would come back from a file."""
    raws = [_arrays.to_raw(name, value) for name, value in values.items()]
    return {raw.name: _arrays.from_bytes(raw.data, raw.dtype, raw.shape) for raw in raws}


def _copy_of(values: Mapping[str, Any]) -> dict[str, Array]:
    return {name: array.copy() for name, array in _arrays_of(values).items()}
