"""The real server, as a child of this process."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import socket
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedpress._errors import Error
from fedpress._progress_bar import ProgressBar

if TYPE_CHECKING:
    from typing_extensions import Self

    from fedpress._hooks import Answer

PROGRAM = Path(__file__).parent / "bin" / "fedpress"

_log = logging.getLogger("fedpress.server")
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}

# A server retries for ever, since someone may mend the cause. Here nobody will.
_MOST_FAILURES = 3
# Longer than a server takes to stop, or to wait out the lease of one that has died.
_PATIENCE_SECONDS = 15


def run_program(*arguments: str | Path) -> str:
    """Returns what the command printed."""
    done = subprocess.run(
        [PROGRAM, *arguments], capture_output=True, encoding="utf-8", errors="backslashreplace"
    )
    if done.returncode != 0:
        raise Error(done.stderr.strip().removeprefix("fedpress: "))
    return done.stdout


def read_status(job_file: Path, *flags: str) -> dict[str, Any]:
    status: dict[str, Any] = json.loads(run_program("status", job_file, "--json", *flags))
    return status


class LocalServer:
    """Serves a job file while it is entered, and passes the server's log on to `logging`.

    Its calls wait until `answer` gives them to `answers`, so those run on the caller's thread.
    """

    def __init__(
        self,
        job_file: Path,
        answers: Mapping[str, Answer],
        bar: ProgressBar,
        *flags: str,
        may_stand_by: bool = False,
    ) -> None:
        self.job_file = job_file
        self.address = ""
        self.url = ""  # Of its HTTPS door, if that is open.
        self.has_logged_error = False
        self.has_finished = False
        self._answers = answers
        self._bar = bar
        self._may_stand_by = may_stand_by
        self._last_words = ""
        self._standing_by = ""
        self._held_round = ""
        self._failures: list[str] = []  # Of the attempts to close that round.
        self._socket, theirs = socket.socketpair()
        self._received = bytearray()
        with theirs:
            self._process = subprocess.Popen(
                [
                    PROGRAM,
                    "serve",
                    job_file,
                    "--stop-on-eof",
                    f"--hooks={theirs.fileno()}",
                    "--set=server.log_format=text",
                    *flags,
                ],
                stdin=subprocess.PIPE,  # So that it ends with this process, however that ends.
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                encoding="utf-8",
                errors="backslashreplace",
            )
        self._started = threading.Event()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        try:
            self.answer(None)  # Its first call, before it reads the job file.
            while not self._started.wait(_PATIENCE_SECONDS):
                if self._standing_by and not self._may_stand_by:
                    raise Error(f"the server is {self._standing_by}", "unavailable")
            if not self.address:
                raise Error(self._cause_of_end())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.terminate()
        self._socket.close()
        self._reader.join(_PATIENCE_SECONDS)
        if self._reader.is_alive():
            self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def answer(self, patience: float | None) -> bool:
        """Answers a call, if one comes within so many seconds. False once the server has exited."""
        while b"\n" not in self._received:
            self._socket.settimeout(patience)
            try:
                more = self._socket.recv(2**20)
            except TimeoutError:
                return True
            except ConnectionError:
                more = b""
            if not more:
                self._reader.join()
                return False
            self._received += more
        line, _, self._received = self._received.partition(b"\n")
        call = json.loads(line)
        result = self._answers[call["hook"]](call["arguments"])
        self._socket.settimeout(None)
        with contextlib.suppress(ConnectionError):  # The next call finds out why.
            self._socket.sendall(json.dumps({"id": call["id"], "result": result}).encode() + b"\n")
        return True

    def check_exit(self) -> None:
        if self._process.wait() != 0:
            self.check_running()

    def check_running(self) -> None:
        """Raises if the server has stopped, or keeps failing to close a round."""
        if not self._reader.is_alive():
            raise Error(f"the server has stopped: {self._cause_of_end()}", "unavailable")
        if len(failures := self._failures) >= _MOST_FAILURES:
            raise Error(
                f"round {self._held_round} has failed {len(failures)} times: {failures[-1]}",
                "failed_precondition",
            )

    def _cause_of_end(self) -> str:
        code = self._process.wait()
        return f"it was killed by signal {-code}" if code < 0 else self._last_words

    def _read_log(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as lines:
            for line in lines:
                self._last_words = line.rstrip().removeprefix("fedpress: ")
                if entry := re.match(r"\S+ \S+ (info|warning|error) (.*)", line):
                    _log.log(_LEVELS[entry[1]], "%s", entry[2])
                    self.has_logged_error |= entry[1] == "error"
                    self._take_note(entry[2])
                    self._bar.take_note(entry[2])
        self._started.set()

    def _take_note(self, message: str) -> None:
        if listening := re.match(r"listening on (\S+)", message):
            self.address = listening[1]
            self._started.set()
        elif door := re.match(r"the HTTPS door is at (\S+)", message):
            self.url = door[1]
        elif held := re.match(r"round (\d+) is held up, and will be retried: (.*)", message):
            earlier = self._failures if held[1] == self._held_round else []
            self._held_round, self._failures = held[1], [*earlier, held[2]]
        elif message in ("the job is finished", "an admin has stopped the job"):
            self.has_finished = True
        elif message.startswith("standing by: "):
            self._standing_by = message
        elif message == "this server is now the leader":
            self._standing_by = ""
