"""A simulation's client: its thread, and what it has been doing."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from fedpress._client import CheckIn, Client
from fedpress._errors import Error
from fedpress._storage import FilePath
from fedpress._task import Task


class SimulatedClient(Client):
    """A real client that keeps notes, which other threads may read.

    Attributes:
        outcome: done once its function has returned or raised.
        is_idle: it is asking for work, or was last given none.
        is_waiting: it is asking, and waits until it gets some.
        refusal: why the server would not have it, when it last asked.
        delivered_round: the last round that has its update.
    """

    def __init__(self, name: str, state_dir: FilePath | None = None, **options: Any) -> None:
        super().__init__(name=name, state_dir=state_dir and Path(state_dir, name), **options)
        self.name = name
        self.outcome: Future[None] = Future()
        self.is_idle = False
        self.is_waiting = False
        self.refusal = ""
        self.delivered_round = 0
        self._task: Task | None = None
        self._undelivered = (0, 0)  # A round, and how many of its tasks have come to nothing.

    def __getattr__(self, name: str) -> NoReturn:
        hint = (
            "; a function that does one task is train="
            if hasattr(Task, name) or name == "config"
            else ""
        )
        raise AttributeError(f"a client has no attribute {name!r}{hint}")

    def start(self, run_client: Callable[[Client, int], object], index: int) -> None:
        def body() -> None:
            try:
                with self:
                    run_client(self, index)
            except BaseException as error:
                self.outcome.set_exception(error)
            else:
                self._note_end_of_task()
                self.outcome.set_result(None)

        # A daemon, so that a function which never returns does not keep the process alive.
        threading.Thread(target=body, name=f"fedpress-{self.name}", daemon=True).start()

    @property
    def has_undelivered(self) -> bool:
        """Whether it has taken a task in vain since its last update."""
        return self._undelivered[0] > self.delivered_round

    def undelivered(self, number: int) -> int:
        """How many tasks of that round it has taken in vain."""
        last_round, count = self._undelivered
        return count if last_round == number else 0

    def _ask(self, *, wait: bool, timeout: float | None) -> CheckIn:
        self._note_end_of_task()
        self.is_waiting = wait
        self.is_idle = True
        try:
            answer = super()._ask(wait=wait, timeout=timeout)
        except Error as error:
            if error.code == "failed_precondition":
                self.refusal = str(error)
            raise
        finally:
            self.is_waiting = False
        self.refusal = ""
        self._task = answer.task
        self.is_idle = answer.task is None
        return answer

    def _note_end_of_task(self) -> None:
        task, self._task = self._task, None
        if task is None or task.kind != "train":
            return
        if task._is_accepted:
            self.delivered_round = task.round
        else:
            self._undelivered = (task.round, self.undelivered(task.round) + 1)
