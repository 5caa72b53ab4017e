"""Counts, metrics and timeouts, from whatever kind of number an app has."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from fedpress._errors import Error

_LONGEST_SECONDS = 10 * 365 * 86400


def to_float(what: str, value: Any) -> float:
    """Takes NumPy's and PyTorch's scalars too."""
    try:
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes):
            return float(number)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise Error(f"{what}: expected one number, got {value!r:.80}")


def to_examples(value: Any) -> int:
    number = to_float("examples", value)
    if isinstance(value, bool) or not number.is_integer() or abs(number) > 2**53:
        raise Error(f"examples: expected a whole number from 0 to 2^40, got {value!r}")
    return int(number)


def to_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    if not isinstance(metrics, Mapping | None):
        raise Error(f"metrics: expected a dict of numbers by name, got {type(metrics).__name__}")
    return {
        str(name): to_float(f"metric {name!r}", value) for name, value in (metrics or {}).items()
    }


def to_duration(what: str, seconds: float | None) -> timedelta | None:
    if seconds is None:
        return None
    number = to_float(what, seconds)
    if math.isnan(number) or number < 0:
        raise Error(f"{what}: expected seconds, 0 or more, got {seconds!r}")
    return timedelta(seconds=min(number, _LONGEST_SECONDS))
