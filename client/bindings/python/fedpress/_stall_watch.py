"""Notices when a simulation has stopped moving.

A real server waits for ever, since another client may come. A simulation knows all its clients.
"""

import logging
import re
import time
from collections.abc import Sequence
from typing import Any

from fedpress._errors import Error
from fedpress._local_server import LocalServer, read_status
from fedpress._simulated_client import SimulatedClient

_log = logging.getLogger("fedpress")

# The server's status lags behind the last receipt by far less.
_PATIENCE_SECONDS = 3.0
_PERIOD_SECONDS = 0.5
# A client may give a task back now and then. Each time costs it two seconds.
_UNDELIVERED_BEFORE_WARNING = 3
_UNDELIVERED_BEFORE_ERROR = 30
# What a server that is not at work itself says that it waits for.
_WAITS_FOR_CLIENTS = re.compile(r"\d+ more update|clients to gather|round_timeout|`fedpress resume")


class StallWatch:
    """Raises for a wait that cannot end, and warns of one that only a timeout will end."""

    def __init__(
        self, server: LocalServer, clients: Sequence[SimulatedClient], needed: int, trains: bool
    ) -> None:
        """A round closes with no fewer than `needed` updates. `trains` is for all clients."""
        self._server = server
        self._clients = clients
        self._needed = needed
        self._trains = trains
        self._next_look = 0.0
        self._seen: object = None
        self._seen_since = 0.0
        self._warned: set[str] = set()
        self.is_finished = False
        self.evaluators_have_left = False

    def look(self) -> None:
        self._server.check_running()
        running = [client for client in self._clients if not client.outcome.done()]
        if running and (self.is_finished or time.monotonic() < self._next_look):
            return
        self._next_look = time.monotonic() + _PERIOD_SECONDS
        all_idle = all(client.is_idle for client in running)
        if not (all_idle or self._server.has_logged_error or self._may_lack_clients(running)):
            self._seen = None
            return

        status = read_status(self._server.job_file)
        self.is_finished = status["state"] == "finished"
        if self.is_finished or "server" not in status:
            return
        live, number = status["server"], status["round"] + 1
        if not live["evaluating"]:
            self._warn_of_undelivered(running, number)
        error = self._dead_end(live, running, number)
        is_waiting = all_idle and bool(_WAITS_FOR_CLIENTS.match(live["waiting_for"]))
        seen = (number, live["updates"], live["evaluating"], is_waiting, error and error.code)
        if seen != self._seen:
            self._seen, self._seen_since = seen, time.monotonic()
        elif time.monotonic() - self._seen_since < _PATIENCE_SECONDS:
            return
        elif error:
            raise error
        elif is_waiting and live["evaluating"] and not running:
            self.evaluators_have_left = True
        elif is_waiting:
            self._warn_of_wait(live, number)

    def _may_lack_clients(self, running: Sequence[SimulatedClient]) -> bool:
        steady = [client for client in running if not (client.refusal or client.has_undelivered)]
        return len(steady) < self._needed

    def _dead_end(
        self, live: dict[str, Any], running: Sequence[SimulatedClient], number: int
    ) -> Error | None:
        if live["waiting_for"].startswith("the state folder: "):
            return Error(f"the server cannot use {live['waiting_for']}", "io_error")
        if live["evaluating"] or live["updates"] >= self._needed:
            return None

        refused = [client for client in running if client.refusal]
        barren = [c for c in running if c.undelivered(number) >= _UNDELIVERED_BEFORE_ERROR]
        willing = set(running) - {*refused, *barren} if self._trains else set()
        to_come = sum(client.delivered_round != number for client in willing)
        if live["waiting_clients"] >= len(running) and not any(
            c.undelivered(number) for c in willing
        ):
            to_come = 0  # They would have been given tasks, had they not delivered.
        if len(willing) >= self._needed or live["updates"] + to_come >= self._needed:
            return None

        if not self._trains:
            cause = 'client_options["kinds"] lacks "train"'
        elif refused:
            cause = f"{refused[0].name} is refused: {refused[0].refusal}"
        elif barren:
            cause = f"{barren[0].name} takes its tasks again and again, and delivers no update"
        else:
            cause = (
                f"run_client has returned for all but {len(running)}; it should loop over its "
                "client's tasks, which end early if the client's privacy budget is spent"
            )
        return Error(
            f"round {number} needs {self._needed} clients, but {cause}", "failed_precondition"
        )

    def _warn_of_undelivered(self, running: Sequence[SimulatedClient], number: int) -> None:
        for client in running:
            if (count := client.undelivered(number)) >= _UNDELIVERED_BEFORE_WARNING:
                self._warn_once(
                    "undelivered",
                    f"{client.name} has taken {count} tasks of round {number}, and delivered none",
                )

    def _warn_of_wait(self, live: dict[str, Any], number: int) -> None:
        if live["evaluating"]:
            what, timeouts = f"the evaluation of round {number - 1}", "evaluation.timeout"
        else:
            what, timeouts = f"round {number}", "job.round_timeout or selection.wait"
        self._warn_once(
            timeouts,
            f"no client is at work, but {what} waits for {live['waiting_for']}. "
            f"A shorter {timeouts} may end such waits sooner",
        )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("%s", message)
