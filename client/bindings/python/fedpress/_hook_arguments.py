"""What the server's hooks are given."""

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpress import _arrays, _storage
from fedpress._arrays import Array
from fedpress._payload import unpack
from fedpress._storage import CONTROL_PREFIX, TensorFile


class Round:
    """A round that has been committed, and evaluated if that was due.

    Attributes:
        number, rounds: from 1, and how many the job has.
        entry: its entry of the history, as in `fedpress status --json`.
        next_config: the next round's config. Values that are set here hold until they are set
            again, here or in the job file.
    """

    def __init__(self, facts: dict[str, Any]) -> None:
        self.entry: dict[str, Any] = facts["entry"]
        self.number: int = self.entry["round"]
        self.rounds: int = facts["rounds"]
        self.next_config: dict[str, Any] = json.loads(facts["next_config"])
        self._model = facts["model"]
        self._stops = False

    def __repr__(self) -> str:
        return f"<fedpress.Round {self.number} of {self.rounds}>"

    @property
    def metrics(self) -> dict[str, float]:
        """The means of what its clients reported with their updates."""
        return dict(self.entry["metrics"])

    @property
    def evaluation(self) -> dict[str, float]:
        """Empty, if its model was not evaluated."""
        return dict(self.entry.get("evaluation", {}).get("metrics", {}))

    @functools.cached_property
    def weights(self) -> dict[str, Array]:
        """The model after it. It is read at first use, which must be within the hook."""
        return read_model(self._model)

    def stop(self) -> None:
        """Makes this round the job's last. Raising `job.rounds` later continues the job."""
        self._stops = True


class Update:
    """What one client has sent.

    Attributes:
        client: its name.
        weight: its weight in an average, by `aggregation.weighting` and `max_examples`.
        examples, metrics: as it has reported them.
        change: its change to each trainable tensor, decoded, and clipped by `max_norm`. An array is
            read from the disk each time it is asked for, and only within the hook.
        payloads: its bytes for each payload.
    """

    def __init__(self, facts: dict[str, Any], folder: Path, payloads: Collection[str]) -> None:
        self.client: str = facts["client"]
        self.weight: float = facts["weight"]
        self.examples: int = facts["examples"]
        self.metrics: dict[str, float] = facts["metrics"]
        file = TensorFile(folder / facts["file"])
        self.payloads: dict[str, bytes] = {name: unpack(file.take_out(name)) for name in payloads}
        self.change: Mapping[str, Array] = file

    def __repr__(self) -> str:
        return f"<fedpress.Update from {self.client!r}>"


class Updates(Sequence[Update]):
    """A round's updates, in order of name.

    Attributes:
        round: its number.
        state_dir: a folder whose files are committed with the round, and are there in the next.
    """

    def __init__(self, folder: Path, payloads: Collection[str]) -> None:
        facts = json.loads((folder / "round.json").read_bytes())
        self._updates = [Update(update, folder, payloads) for update in facts["updates"]]
        self.round: int = facts["round"]
        self.state_dir = folder / "state"

    def __len__(self) -> int:
        return len(self._updates)

    def __getitem__(self, index: Any) -> Any:
        return self._updates[index]


def read_model(model: dict[str, Any]) -> dict[str, Any]:
    """What an export would have, from the server's own files."""
    weights: dict[str, Any] = {
        name: array for path in model["files"] for name, array in TensorFile(path).items()
    }
    for name, dtype in model["dtypes"].items():
        weights[name] = weights[name].astype(_arrays.DTYPES[dtype])
    roles = model["roles"]
    for name, role in roles.items():
        if role == "payload":
            weights[name] = unpack(weights[name])
    for alias, name in model["aliases"].items():
        weights[alias], roles[alias] = weights[name], roles.get(name)
    notes = {_storage.LOCAL_NOTE + name: "true" for name in roles if roles[name] == "local"}
    notes |= {_storage.ROLE_NOTE + name: "sum" for name in roles if roles[name] == "sum"}
    return without_controls(_storage.with_notes(dict(sorted(weights.items())), notes))


def without_controls(weights: dict[str, Any]) -> dict[str, Any]:
    """So that what loads a model works under every strategy."""
    for name in [name for name in weights if name.startswith(CONTROL_PREFIX)]:
        if name.removeprefix(CONTROL_PREFIX) in weights:
            del weights[name]
    return weights
