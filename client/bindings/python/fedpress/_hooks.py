"""Answers the server's calls with the user's functions. server/system/hook_channel.h is its end."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from fedpress import _storage
from fedpress._arrays import Array
from fedpress._errors import Error
from fedpress._hook_arguments import Round, Updates, read_model
from fedpress._numbers import to_metrics
from fedpress._payload import Payload, unpack
from fedpress._toml import to_toml

Evaluate: TypeAlias = Callable[[dict[str, Array]], Mapping[str, Any]]
Aggregate: TypeAlias = Callable[[dict[str, Any], Updates], Mapping[str, Any]]
OnRound: TypeAlias = Callable[[Round], object]
Answer: TypeAlias = Callable[[dict[str, Any]], Any]


class Hooks:
    """The user's functions.

    Attributes:
        names: those that are given, for `job.hooks`.
        callbacks: all of `on_round`.
        answers: a function for each call that the server may make.
    """

    def __init__(
        self,
        evaluate: Evaluate | None,
        aggregate: Aggregate | None,
        on_round: OnRound | Iterable[OnRound] | None,
    ) -> None:
        self._evaluate = evaluate
        self._aggregate = aggregate
        self._last_decision: tuple[str, dict[str, Any]] | None = None
        if not isinstance(on_round, Iterable):
            on_round = [on_round] if on_round else []
        self.callbacks = list(on_round)
        given: dict[str, Sequence[object]] = {
            "evaluate": [] if evaluate is None else [evaluate],
            "aggregate": [] if aggregate is None else [aggregate],
            "on_round": self.callbacks,
        }
        for name, functions in given.items():
            if strangers := [function for function in functions if not callable(function)]:
                raise Error(f"{name}: expected a function, got {type(strangers[0]).__name__}")
        self.names = [name for name, functions in given.items() if functions]
        self.answers: dict[str, Answer] = {
            "describe": lambda _: {"hooks": self.names},
            "evaluate": self._answer_evaluate,
            "aggregate": self._answer_aggregate,
            "on_round": self._answer_on_round,
            "refuse": _raise_refusal,
        }

    def _answer_evaluate(self, facts: dict[str, Any]) -> dict[str, float | None]:
        assert self._evaluate is not None
        returned = self._evaluate(read_model(facts["model"]))
        if not isinstance(returned, Mapping):
            raise Error(
                f'evaluate must return a dict such as {{"accuracy": 0.9}}, got {returned!r:.80}'
            )
        return {
            name: value if math.isfinite(value) else None
            for name, value in to_metrics(returned).items()
        }

    def _answer_aggregate(self, facts: dict[str, Any]) -> None:
        folder = Path(facts["folder"])
        try:
            self._aggregate_in(folder, facts["payloads"])
        except Exception:
            # A reload or a rollback gives the call up, and deletes what the hook is reading.
            if (folder / "round.json").exists() and (folder / "model.safetensors").exists():
                raise

    def _aggregate_in(self, folder: Path, payload_names: list[str]) -> None:
        assert self._aggregate is not None
        weights: dict[str, Any] = dict(_storage.TensorFile(folder / "model.safetensors"))
        payloads = {name: unpack(weights[name]) for name in payload_names}
        returned = self._aggregate(weights | payloads, Updates(folder, payloads))
        if not isinstance(returned, Mapping):
            raise Error(f"aggregate must return the next weights, got {returned!r:.80}")
        packed = {
            name: Payload(returned[name], payloads[name].capacity)
            for name in payloads.keys() & returned.keys()
        }
        _storage.save({**returned, **packed}, folder / "next.safetensors")

    def _answer_on_round(self, facts: dict[str, Any]) -> dict[str, Any]:
        """A reload may make the server ask again, before it has heard the reply."""
        if self._last_decision is None or self._last_decision[0] != facts["version"]:
            self._last_decision = facts["version"], self._decide(facts)
        return self._last_decision[1]

    def _decide(self, facts: dict[str, Any]) -> dict[str, Any]:
        ended = Round(facts)
        for callback in self.callbacks:
            callback(ended)
        before = json.loads(facts["next_config"])
        if gone := before.keys() - ended.next_config.keys():
            raise Error(f"next_config: a key cannot be removed, and {min(gone)!r} is gone")
        changes = {
            key: to_toml({key: value}, "next_config")
            for key, value in ended.next_config.items()
            if key not in before or repr(value) != repr(before[key])
        }
        return {"config": changes, "stop": ended._stops}


def _raise_refusal(facts: dict[str, Any]) -> NoReturn:
    raise Error(facts["message"])
