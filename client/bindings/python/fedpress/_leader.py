"""Leads the rounds of a simulation: the server draws, the timeline decides, and workers train."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from fedpress._errand import Errand, ErrandClient, Outcome
from fedpress._errors import Error
from fedpress._local_server import LocalServer
from fedpress._simulated_clock import SimulatedClock
from fedpress._timeline import Flight, Rules, Timeline
from fedpress._workers import Workers


class Leader:
    def __init__(
        self,
        timeline: Timeline,
        workers: Workers,
        errand_of: Callable[..., Errand],
        names: Sequence[str],
        clock: SimulatedClock,
    ) -> None:
        """`errand_of` takes a client and a round, and `evaluates` and `holds` as an Errand does."""
        self._timeline = timeline
        self._workers = workers
        self._errand_of = errand_of
        self._indexes = {name: index for index, name in enumerate(names)}
        self._clock = clock
        self._check: Callable[[], None] = lambda: None  # Raises once the server has failed.
        self._held: dict[int, Outcome] = {}
        self._after_reply: Callable[[], None] | None = None

    def run(self, server: LocalServer) -> None:
        self._check = server.check_running
        while not server.has_finished:
            server.answer(0.01)
            server.check_running()
            if step := self._after_reply:
                self._after_reply = None
                step()

    def lead(self, call: dict[str, Any]) -> int:
        """Returns how many updates the round has, or is about to get."""
        number, evaluates, rules = call["number"], call["evaluates"], Rules(**call["rules"])
        spooled = {self._indexes[name] for name in call["delivered"] if name in self._indexes}
        timeline = self._timeline
        timeline.now, timeline.usual_bytes = self._clock.before(number, evaluates)
        timeline.open(
            number, evaluates, rules, [client for client in call["drawn"] if client not in spooled]
        )
        holds = rules.is_secure or rules.max_staleness > 0
        ready: list[tuple[Flight, Outcome]] = []
        while True:
            begun, arrived = timeline.advance(len(call["delivered"]) + len(ready))
            # Where tasks end with their round, those that come too late need not be trained.
            flights = begun if rules.max_staleness else arrived
            errands = [
                self._errand_of(flight.client, number, evaluates=evaluates, holds=holds)
                for flight in flights
            ]
            self._held |= self._workers.run(errands, self._check)
            outcomes = [(flight, self._held.pop(flight.client)) for flight in arrived]
            if rules.max_staleness:
                self._deliver(outcomes)
            ready += [(flight, outcome) for flight, outcome in outcomes if outcome.has_update]
            if all(outcome.has_update for _, outcome in outcomes):
                break

        updates = len(call["delivered"]) + len(ready)
        if updates < rules.fewest:
            raise Error(
                f"round {number} needs {rules.fewest} updates, and has {updates}: the other "
                "clients have given their tasks back, or may not join (see the limits in "
                "[selection])",
                "failed_precondition",
            )

        def close() -> None:
            if rules.is_secure:
                self._deliver(ready)
            timeline.close(
                [
                    (flight, outcome.moved["download"], outcome.moved["upload"])
                    for flight, outcome in ready
                ]
            )
            self._clock.note(number, evaluates, timeline.now, timeline.usual_bytes)

        self._after_reply = close  # A secure round's steps begin only once the server has heard.
        return updates

    def _deliver(self, outcomes: list[tuple[Flight, Outcome]]) -> None:
        """Submits the held updates side by side, as a secure round needs, and notes the result."""
        held = [(flight, outcome) for flight, outcome in outcomes if outcome.has_update]
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(futures.ThreadPoolExecutor(max(1, len(held))))
            running = {}
            for flight, outcome in held:
                errand = self._errand_of(flight.client, flight.round, evaluates=False, holds=False)
                running[pool.submit(stack.enter_context(ErrandClient(errand)).deliver)] = outcome
            while running:
                done, _ = futures.wait(running, 0.2, futures.FIRST_EXCEPTION)
                self._check()
                for future in done:
                    outcome, delivery = running.pop(future), future.result()
                    outcome.has_update = delivery.has_update
                    outcome.moved["upload"] = delivery.moved["upload"]
