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


def to_overrides(settings: Mapping[str, Any]) -> list[str]:
    """A `--set` flag for each value in these tables."""
    return [f"--set={key}={_inline(value)}" for key, value in _leaves(check_tables(settings), "")]


def check_tables(settings: Mapping[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = plain(settings)
    for name, table in tables.items():
        if name != "layer" and not isinstance(table, dict):
            raise Error(f"settings: expected tables of the job file, got {name!r}: {table!r:.80}")
    return tables


def _leaves(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{_key(key)}.")
        else:
            yield prefix + _key(key), value


def _key(key: str) -> str:
    return to_toml({key: 0}, "these settings").removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    """tomli_w would give a list of tables lines of its own."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return to_toml({"value": value}, "these settings").removeprefix("value = ").rstrip("\n")
