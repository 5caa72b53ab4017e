"""Runs errands in other processes: the simulation's own, or those of the user's executor."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import Any

import cloudpickle
import loky

from fedpress import _in_worker
from fedpress._errand import Errand, Outcome, Train
from fedpress._errors import Error
from fedpress._in_worker import Reply

# Sums that are split over threads round otherwise, so a worker's threads must not depend on how
# many workers there are. The user's own values come first.
_DEFAULT_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}


class WorkerTracebackError(Exception):
    """The cause that is shown above an exception from a worker."""


class Workers:
    """Each slot runs one errand at a time. With `is_throwaway`, our own workers sync no file."""

    def __init__(
        self,
        train: Train,
        count: int,
        devices: Sequence[int | str] | None,
        executor: futures.Executor | None,
        *,
        is_throwaway: bool,
    ) -> None:
        try:
            self._function = _pickled(train)
        except Exception as error:
            raise Error(
                f"train must be sent to other processes, and what it refers to cannot be: {error}"
            ) from error
        self._key = uuid.uuid4().hex
        self._is_own = executor is None
        self._slots = [
            executor
            or _start_worker(devices[slot % len(devices)] if devices else None, is_throwaway)
            for slot in range(count)
        ]
        self._running: dict[futures.Future[Reply], tuple[int, Errand]] = {}
        if self._is_own:  # They load it while the server starts.
            for slot in self._slots:
                slot.submit(_in_worker.load, self._key, self._function)

    def run(self, errands: Iterable[Errand], check: Callable[[], None]) -> dict[int, Outcome]:
        """Returns the outcomes by client. `check` is called often, and may raise."""
        waiting, loads, outcomes = deque(errands), [0] * len(self._slots), {}
        while waiting or self._running:
            # A worker finds its next errand ready, but not near the end, where another may be idle.
            while waiting and min(loads) < (
                2 if self._is_own and len(waiting) > 2 * len(loads) else 1
            ):
                slot = loads.index(min(loads))
                loads[slot] += 1
                self._submit(slot, waiting.popleft(), None)
            done, _ = futures.wait(self._running, 0.2, futures.FIRST_COMPLETED)
            check()
            for future in done:
                slot, errand = self._running.pop(future)
                reply = _reply_of(future, errand)
                if reply.outcome is None:
                    self._submit(slot, errand, self._function)
                    continue
                if reply.archive is not None:
                    _in_worker.unpack(reply.archive, errand.folder)
                outcomes[errand.index] = reply.outcome
                loads[slot] -= 1
        return outcomes

    def close(self) -> None:
        """An executor's workers are not ours to end, so they finish what they have begun."""
        if not self._is_own:
            for future in self._running:
                future.cancel()
            return
        for slot in self._slots:
            assert isinstance(slot, loky.ProcessPoolExecutor)
            slot.shutdown(kill_workers=True)

    def _submit(self, slot: int, errand: Errand, function: bytes | None) -> None:
        # An executor's workers may be on machines that do not have the client's folder.
        archive = None if self._is_own else _in_worker.pack(errand.folder)
        # As bytes, so that no executor looks into the arguments or takes two calls for one.
        order = cloudpickle.dumps((uuid.uuid4(), self._key, function, errand, archive))
        self._running[self._slots[slot].submit(_in_worker.run, order)] = slot, errand


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends a `functools.cache` by its name, and a worker does not have the script."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ == "__main__":
            return _with_empty_cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _with_empty_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _pickled(train: Train) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(train)
    return buffer.getvalue()


def _start_worker(device: int | str | None, is_throwaway: bool) -> futures.Executor:
    environment = {
        name: os.environ.get(name, value) for name, value in _DEFAULT_ENVIRONMENT.items()
    }
    if device is not None:
        environment["CUDA_VISIBLE_DEVICES"] = _visible_name(device)
    pool: futures.Executor = loky.ProcessPoolExecutor(
        1, initializer=_in_worker.set_up, initargs=[os.getpid(), is_throwaway], env=environment
    )
    return pool


def _visible_name(device: int | str) -> str:
    """A number counts among the devices that this process sees, as it does in PyTorch."""
    name = str(device).removeprefix("cuda:")
    if name == "cpu":
        return ""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not name.isdigit():
        if name.startswith(("GPU-", "MIG-")):
            return name
        raise Error(f'devices: expected a number, "cuda:N", "cpu" or a GPU\'s UUID, got {device!r}')
    if visible is None:
        return name
    if not visible or int(name) > visible.count(","):
        raise Error(f"devices: there is no {device!r} in CUDA_VISIBLE_DEVICES={visible}")
    return visible.split(",")[int(name)]


def _reply_of(future: futures.Future[Reply], errand: Errand) -> Reply:
    try:
        reply = future.result()
    except futures.BrokenExecutor as error:
        raise Error(
            f"the worker of {errand} has died; a lack of memory is a common cause", "unavailable"
        ) from error
    if not reply.traceback:
        return reply
    cause = WorkerTracebackError(f"{errand}:\n\n{reply.traceback}")
    raised: BaseException = Error(f"{errand}: {reply.traceback.splitlines()[-1]}", "internal")
    with contextlib.suppress(Exception):  # Not every exception can be rebuilt.
        raised = pickle.loads(reply.exception or b"")
    raise raised from cause
