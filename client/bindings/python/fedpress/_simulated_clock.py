"""The simulated time after each round and evaluation. A file keeps it for a later call."""

import json
from pathlib import Path
from typing import Any


class SimulatedClock:
    def __init__(self, home: Path) -> None:
        self._file = file = home / "simulated-clock.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        self._steps = {
            (number, evaluates): (now, (down, up))
            for number, evaluates, now, down, up in map(json.loads, lines)
        }

    def before(self, number: int, evaluates: bool) -> tuple[float, tuple[float, float]]:
        """The time, and the bytes that a train task has lately moved."""
        earlier = [(number, False)] if evaluates else [(number - 1, True), (number - 1, False)]
        return next(
            (self._steps[step] for step in earlier if step in self._steps), (0.0, (0.0, 0.0))
        )

    def note(
        self, number: int, evaluates: bool, now: float, usual_bytes: tuple[float, float]
    ) -> None:
        self._steps[number, evaluates] = now, usual_bytes
        with self._file.open("a") as file:
            file.write(json.dumps([number, evaluates, now, *usual_bytes]) + "\n")

    def stamp(self, entry: dict[str, Any]) -> None:
        """Tells an entry of the history when its round closed."""
        entry["simulated_seconds"] = self.before(entry["round"], evaluates=True)[0]
