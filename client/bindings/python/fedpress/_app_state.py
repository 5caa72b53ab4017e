"""What an app keeps from one task to the next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedpress import _arrays, _storage
from fedpress._arrays import Array
from fedpress._errors import Error


class StateInFolder:
    """The SDK renames or deletes the next state, by its update's verdict; see `Task::app_dir`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> dict[str, Array]:
        file = self._folder / "state"
        return _storage.load(file) if file.exists() else {}

    def offer(self, values: Mapping[str, Any]) -> None:
        """Before the update can leave."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        _storage.save(_arrays_of(values), self._folder / "next")

    def accept(self) -> None:
        """Once `submit` has returned a receipt that says so."""


class StateInMemory:
    def __init__(self) -> None:
        self._kept: dict[str, Array] = {}
        self._offered: dict[str, Array] = {}

    def read(self) -> dict[str, Array]:
        return _copy_of(self._kept)

    def offer(self, values: Mapping[str, Any]) -> None:
        self._offered = _copy_of(values)

    def accept(self) -> None:
        self._kept = self._offered


def _arrays_of(values: Mapping[str, Any]) -> dict[str, Array]:
    """As they would come back from a file."""
    try:
        raws = [_arrays.to_raw(name, value) for name, value in values.items()]
    except Error as error:
        raise Error(f"task.state holds arrays and numbers: {error}") from error
    return {raw.name: _arrays.from_bytes(raw.data, raw.dtype, raw.shape) for raw in raws}


def _copy_of(values: Mapping[str, Any]) -> dict[str, Array]:
    return {name: array.copy() for name, array in _arrays_of(values).items()}
