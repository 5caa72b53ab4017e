"""The real server, as a child of this process."""

import collections
import logging
import re
import subprocess
import threading
from pathlib import Path
from typing import Self

from fedpress._errors import Error

PROGRAM = Path(__file__).parent / "bin" / "fedpress"

_log = logging.getLogger("fedpress.server")
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


def run_program(*arguments: str | Path) -> str:
    """Returns what the command printed."""
    done = subprocess.run(
        [PROGRAM, *arguments], capture_output=True, encoding="utf-8", errors="backslashreplace"
    )
    if done.returncode != 0:
        raise Error(done.stderr.strip().removeprefix("fedpress: "))
    return done.stdout


class LocalServer:
    """Serves a job file while it is entered, and passes the server's log on to `logging`."""

    def __init__(self, job_file: Path) -> None:
        self.address = ""
        self._last_lines: collections.deque[str] = collections.deque(maxlen=1)
        self._process = subprocess.Popen(
            [PROGRAM, "serve", job_file, "--stop-on-eof", "--set=server.log_format=text"],
            stdin=subprocess.PIPE,  # So that it ends with this process, however that ends.
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
        )
        self._started = threading.Event()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        try:
            self._started.wait()
            if not self.address:
                raise Error(self._last_words())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.terminate()
        self._reader.join()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def check_running(self) -> None:
        if not self._reader.is_alive():
            raise Error(f"the server has stopped: {self._last_words()}", "unavailable")

    def _last_words(self) -> str:
        return "".join(self._last_lines).removeprefix("fedpress: ")

    def _read_log(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as lines:
            for line in lines:
                self._last_lines.append(line.rstrip())
                if entry := re.match(r"\S+ \S+ (info|warning|error) (.*)", line):
                    _log.log(_LEVELS[entry[1]], "%s", entry[2])
                    if listening := re.match(r"listening on (\S+)", entry[2]):
                        self.address = listening[1]
                        self._started.set()
        self._started.set()
