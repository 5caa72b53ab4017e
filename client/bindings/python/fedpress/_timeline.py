"""When simulated clients deliver, and so which of them a round gets. No real clock is read."""

import heapq
import math
import random
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fedpress._errors import Error
from fedpress._numbers import to_float

_ROUND_TRIPS = 3  # To check in, to download and to upload.


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """A simulated client's link and pace."""

    down_mbps: float = math.inf  # Millions of bits in a second.
    up_mbps: float = math.inf
    latency: float = 0.0  # Seconds for a round trip.
    train_seconds: float = 0.0
    evaluate_seconds: float = 0.0
    dropout: float = 0.0  # The chance that it goes silent after taking a task.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            number, most = to_float(name, value), 1 if name == "dropout" else math.inf
            if name.endswith("mbps") and not number > 0:
                raise Error(f"{name}: expected more than 0, got {value!r}")
            if not name.endswith("mbps") and not 0 <= number < most:
                raise Error(f"{name}: expected from 0 to below {most}, got {value!r}")

    def _seconds(self, evaluates: bool, bytes_down: float, bytes_up: float) -> float:
        moving = 8e-6 * (bytes_down / self.down_mbps + bytes_up / self.up_mbps)
        working = self.evaluate_seconds if evaluates else self.train_seconds
        return float(_ROUND_TRIPS * self.latency + moving + working)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The job's rules for one round, as the server states them. Times are in seconds."""

    places: int
    wanted: int
    fewest: int
    timeout: float
    lease: float
    grace: float
    max_staleness: int  # If not 0, tasks outlast rounds.
    lasts_until_timeout: bool
    is_secure: bool


@dataclass(order=True)
class Flight:
    """A task that is out. Its end is planned with the bytes that tasks have lately moved."""

    planned_end: float
    serial: int
    client: int = field(compare=False)
    round: int = field(compare=False)
    began: float = field(compare=False)
    drops_out: bool = field(compare=False)


class Timeline:
    """Hands out a round's places as the server would, on a simulated clock."""

    def __init__(self, conditions: Callable[[int], Conditions], seed: int) -> None:
        self.now = 0.0
        self.usual_bytes = (0.0, 0.0)  # Of a train task, down and up.
        self._conditions = conditions
        self._seed = seed
        self._flights: list[Flight] = []
        self._serial = 0

    def open(self, number: int, evaluates: bool, rules: Rules, drawn: Iterable[int]) -> None:
        self._number, self._evaluates, self._rules = number, evaluates, rules
        self._deadline = self._timeout = self.now + rules.timeout
        self._closes_at = self.now
        self._chance = random.Random(f"{self._seed} {number} {evaluates}")
        self._flights = [
            flight for flight in self._flights if number - flight.round <= rules.max_staleness > 0
        ]
        heapq.heapify(self._flights)
        busy = {flight.client for flight in self._flights}
        self._queue = deque(client for client in drawn if client not in busy)

    def advance(self, updates: int) -> tuple[list[Flight], list[Flight]]:
        """Goes on until the round, which has so many updates, would close.

        Returns the tasks that have gone out meanwhile, and those that are delivered. Tasks that
        drop out are in neither.
        """
        rules = self._rules
        begun: list[Flight] = []
        arrived: list[Flight] = []
        while (count := updates + len(arrived)) < rules.wanted:
            places = rules.places - (0 if rules.max_staleness else count)
            while self._queue and len(self._flights) < places:
                begun.append(self._begin(self._queue.popleft()))
            may_close = count >= rules.fewest
            if not self._flights or (may_close and self._flights[0].planned_end > self._deadline):
                self._closes_at = max(self.now, self._deadline)
                break
            flight = heapq.heappop(self._flights)
            self.now = max(self.now, flight.planned_end)
            if flight.drops_out:
                self._queue.append(flight.client)
                continue
            arrived.append(flight)
            if count + 1 == rules.fewest:
                self._deadline = min(self._deadline, self.now + rules.grace)
        return [flight for flight in begun if not flight.drops_out], arrived

    def close(self, delivered: list[tuple[Flight, int, int]]) -> None:
        """Sets the clock by the bytes that those tasks have really moved, down and up."""
        ends = [
            flight.began + self._conditions(flight.client)._seconds(self._evaluates, down, up)
            for flight, down, up in delivered
        ]
        self.now = max(
            [self._timeout if self._rules.lasts_until_timeout else self._closes_at, *ends]
        )
        if delivered and not self._evaluates:
            _, downs, ups = zip(*delivered, strict=True)
            self.usual_bytes = (sum(downs) / len(downs), sum(ups) / len(ups))

    def _begin(self, client: int) -> Flight:
        conditions = self._conditions(client)
        drops_out = self._chance.random() < conditions.dropout
        down, up = self.usual_bytes
        seconds = conditions._seconds(self._evaluates, down, 0 if self._evaluates else up)
        self._serial += 1
        end = self.now + (self._rules.lease if drops_out else seconds)
        flight = Flight(end, self._serial, client, self._number, self.now, drops_out)
        heapq.heappush(self._flights, flight)
        return flight
