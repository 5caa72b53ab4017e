"""A site's account of record-level privacy: every step of DP-SGD that it has ever taken."""

import bisect
import collections
import functools
import math
import os
import tempfile
import warnings
from pathlib import Path

from opacus.accountants import IAccountant, PRVAccountant, RDPAccountant

from fedpress._errors import Error

Setting = tuple[float, float]  # A noise multiplier and a sampling rate.
History = frozenset[tuple[Setting, int]]  # With the number of steps.

_HEADING = b"fedpress ledger 1\n"

# Advice on orders that a search passes through, and the logarithm of zero for a whole batch.
warnings.filterwarnings("ignore", module=r"opacus\.accountants\.analysis")


class Ledger:
    """A file with a line for each step, which is synced before the step changes the model.

    So nothing that an app may send, even from a checkpoint of its own, is ahead of the ledger. It
    takes nothing from the server, so no late update, rollback or new job can lower it. Only the
    holder of the state folder's lock may use it.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self.steps: collections.Counter[Setting] = collections.Counter()
        try:
            if not file.exists():
                self._begin()
            text = file.read_bytes()
        except OSError as error:
            raise Error(f"the privacy ledger cannot be opened: {error}", "io_error") from error
        # A line that a crash has cut short is of a step that was not taken.
        self._size = text.rfind(b"\n") + 1
        self._read(text[: self._size])

    def add(self, setting: Setting) -> None:
        try:
            self._append(f"{setting[0]!r} {setting[1]!r}\n".encode())
        except OSError as error:
            raise Error(f"the privacy ledger cannot be written: {error}", "io_error") from error
        self.steps[setting] += 1

    def epsilon(self, delta: float) -> float:
        return _epsilon(frozenset(self.steps.items()), delta)

    def allows(self, setting: Setting, epsilon: float, delta: float) -> bool:
        """Whether one more such step stays within the budget."""
        others = frozenset(entry for entry in self.steps.items() if entry[0] != setting)
        taken = self.steps[setting]
        return taken < _most_steps(others, setting, 1 << taken.bit_length(), epsilon, delta)

    def _begin(self) -> None:
        """It appears whole, so an empty ledger is a damaged one."""
        with tempfile.NamedTemporaryFile(dir=self._file.parent, buffering=0, delete=False) as file:
            file.write(_HEADING)
            os.fsync(file.fileno())
        Path(file.name).rename(self._file)
        folder = os.open(self._file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _append(self, line: bytes) -> None:
        with self._file.open("r+b") as file:
            file.seek(self._size)
            file.write(line)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        self._size += len(line)

    def _read(self, text: bytes) -> None:
        try:
            if not text.startswith(_HEADING):
                raise ValueError("its first line is not that of a ledger")
            for line, count in collections.Counter(text.splitlines()[1:]).items():
                noise, rate = map(float, line.split())
                if not (0 < noise < math.inf and 0 < rate <= 1):
                    raise ValueError(f"no step has the noise {noise} and the rate {rate}")
                self.steps[noise, rate] += count
        except ValueError as error:
            raise Error(
                f"{self._file} is damaged, so what the site has spent is not known: {error}",
                "data_loss",
            ) from error


@functools.lru_cache(maxsize=256)
def _epsilon(history: History, delta: float) -> float:
    """Both of Opacus's accountants err high. The tighter needs memory in proportion to epsilon."""

    def by(accountant: IAccountant) -> float:
        accountant.history = [(*setting, steps) for setting, steps in sorted(history)]
        return float(accountant.get_epsilon(delta))

    loose = by(RDPAccountant()) if history else 0.0
    return max(0.0, min(loose, by(PRVAccountant())) if 0 < loose < 100 else loose)


@functools.lru_cache(maxsize=256)
def _most_steps(others: History, setting: Setting, limit: int, epsilon: float, delta: float) -> int:
    """Up to `limit`. An epsilon takes far longer than a step, so each answer serves many."""

    def cost(steps: int) -> float:
        return _epsilon(others | {(setting, steps)}, delta)

    if cost(limit) <= epsilon:
        return limit
    return bisect.bisect_right(range(1, limit), epsilon, key=cost)
