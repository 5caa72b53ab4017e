"""Settings as TOML."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import tomli_w

from fedpress._errors import Error


def to_toml(table: Mapping[str, Any], what: str) -> str:
    try:
        return tomli_w.dumps(plain(table))
    except TypeError as error:
        raise Error(f"a job file cannot hold {what}: {error}") from error


def plain(value: Any) -> Any:
    """The value in types that TOML has."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of the nested tables, under its dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_tables(settings: Mapping[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = plain(settings)
    for name, table in tables.items():
        if name != "layer" and not isinstance(table, dict):
            raise Error(f"settings: expected tables of the job file, got {name!r}: {table!r:.80}")
    return tables
