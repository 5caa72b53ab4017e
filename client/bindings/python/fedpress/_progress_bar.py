"""Shows a job's rounds as they are committed, by the server's log."""

import re
import sys
from typing import NoReturn

import tqdm


class ProgressBar:
    def __init__(self, shown: bool | None) -> None:
        """By default it is shown on a terminal and in a notebook."""
        if shown is None:
            shown = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._is_shown = shown
        self._bar: tqdm.tqdm[NoReturn] | None = None
        self._has_evaluation = False

    def start(self, done: int, rounds: int) -> None:
        if self._is_shown:
            self._bar = tqdm.tqdm(total=rounds, initial=done, unit="round", dynamic_ncols=True)

    def take_note(self, message: str) -> None:
        if self._bar is None:
            return
        if evaluated := re.match(r"evaluation of round \d+: ([^;]*)", message):
            self._has_evaluation = True
            self._bar.set_postfix_str(evaluated[1], refresh=False)
        elif committed := re.match(r"round (\d+)/\d+: ([^;]*)", message):
            if not self._has_evaluation:
                self._bar.set_postfix_str(committed[2], refresh=False)
            self._bar.update(int(committed[1]) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
