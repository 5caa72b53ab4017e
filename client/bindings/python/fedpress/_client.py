from __future__ import annotations

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedpress import _arrays, _native
from fedpress._app_state import StateInMemory
from fedpress._arrays import Array
from fedpress._errors import Error
from fedpress._numbers import to_duration
from fedpress._published import PublishedModel
from fedpress._storage import FilePath, paths
from fedpress._task import KINDS, Task

if TYPE_CHECKING:
    from typing_extensions import Self

    from fedpress._privacy_engine import PrivacyEngine

_log = logging.getLogger("fedpress")


@dataclass(frozen=True, kw_only=True)
class Progress:
    direction: str  # "download" or "upload"
    bytes_done: int  # A transfer that resumes starts above zero.
    bytes_total: int


@dataclass(frozen=True, kw_only=True)
class CheckIn:
    task: Task | None
    finished: bool
    come_back_after: float  # Seconds, if there is no task and the job goes on.


@dataclass(frozen=True, kw_only=True)
class PendingUpdate:
    round: int
    bytes: int  # Encoded; 0 under secure aggregation, where that is not known ahead.
    provisional: bool = False  # A relay has taken it; it is sent again only if that relay loses it.


class Client:
    """One participant in a job. Iterating over it gives tasks until the job is finished.

    It makes one call at a time. `close`, and a task's `cancelled` and `time_left`, may be used from
    any thread. Calls wait without the GIL; after Ctrl-C or a timeout, a call may be made again and
    continues its transfer. In a process that was forked while a client was connected, they fail.

    Args:
        credentials: a file that `fedpress enroll` made. Arguments up to `proxy` override it.
        server: "host:port" for gRPC, or a URL such as "https://fl.example.org" for HTTPS.
        name: needed without TLS; with it, the name is the certificate's.
        insecure: no TLS, for a server that runs that way.
        ca, certificate, key: PEM text. With a URL, no `ca` means the system's.
        server_name: the host name in the server's certificate, if not the one dialled.
        peer_ca: PEM text of the authorities of other clients, if not `ca`.
        require_secure_aggregation: refuses a job that would see this client's update.
        min_cohort: refuses a job whose unmasked sums may have fewer updates.
        min_noise_multiplier: refuses a job that lets this client add less noise.
        min_distributed_noise: refuses a job whose server can see a sum with less noise.
        require_summed_reports: refuses a job that would see this client's own metrics.
        max_rounds: the most updates to send, ever; then the client acts as if the job were
            finished. Without `state_dir`, the count starts at zero with each new client.
        job: the name of the job to work for, or "*" for any that the client fits. By default it is
            the job that the server was started with.
        proxy: "http://host:port", to tunnel through.
        kinds: the kinds of task to take, of "train" and "evaluate".
        attributes: what the client says of itself, such as its app's version, for selection.
        codecs: the names of the codecs to offer; all by default.
        plugins: shared libraries with further codecs.
        expect: the app's tensors. A job that they do not fit is refused before any download.
        state_dir: keeps the residual, the model and unfinished work across the app's restarts.
        first_model: a safetensors file that the app has shipped with. Where it proves to be the
            job's first model, frozen tensors are not fetched and, under a budget, only changes are.
        give_up_after: seconds for which to retry a server that is away; by default for ever.
        progress: called after each frame. What it raises ends the call.
        sign: with a URL, signs bytes in place of `key`, which can so stay in a keystore. The
            signature is ECDSA in DER or RSA PKCS #1 v1.5, both over SHA-256, or Ed25519. Any
            thread may call it.
        id_token: gives a fresh OpenID Connect ID token from the app's own sign-in, whenever the
            client must enrol. What it raises ends the call.
    """

    def __init__(
        self,
        credentials: FilePath | None = None,
        *,
        server: str | None = None,
        name: str | None = None,
        insecure: bool | None = None,
        ca: str | None = None,
        certificate: str | None = None,
        key: str | None = None,
        server_name: str | None = None,
        peer_ca: str | None = None,
        require_secure_aggregation: bool | None = None,
        min_cohort: int | None = None,
        min_noise_multiplier: float | None = None,
        min_distributed_noise: float | None = None,
        require_summed_reports: bool | None = None,
        max_rounds: int | None = None,
        job: str | None = None,
        proxy: str | None = None,
        kinds: Iterable[str] = ("train",),
        attributes: Mapping[str, object] | None = None,
        codecs: Iterable[str] | None = None,
        plugins: Iterable[FilePath] = (),
        expect: Mapping[str, Any] | None = None,
        state_dir: FilePath | None = None,
        first_model: FilePath | None = None,
        give_up_after: float | None = None,
        progress: Callable[[Progress], object] | None = None,
        sign: Callable[[bytes], bytes] | None = None,
        id_token: Callable[[], str] | None = None,
    ) -> None:
        if credentials is not None:
            options = _native.Options.read(os.fsencode(credentials))
        elif server is not None:
            options = _native.Options()
        else:
            raise Error("expected a file that `fedpress enroll` made, or server=")
        stated = {"server": server, "name": name, "ca": ca, "certificate": certificate, "key": key}
        stated |= {"server_name": server_name, "proxy": proxy, "peer_ca": peer_ca, "job": job}
        for option, value in stated.items():
            if not isinstance(value, str | None):
                raise Error(f"{option}: expected a string, got {type(value).__name__}")
            if value is not None:
                setattr(options, option, value)
        for option, kind, setting in [
            ("insecure", "True or False", insecure),
            ("require_secure_aggregation", "True or False", require_secure_aggregation),
            ("min_cohort", "a whole number from 0", min_cohort),
            ("min_noise_multiplier", "a number", min_noise_multiplier),
            ("min_distributed_noise", "a number", min_distributed_noise),
            ("require_summed_reports", "True or False", require_summed_reports),
            ("max_rounds", "a whole number from 0", max_rounds),
        ]:
            try:
                if setting is not None:
                    setattr(options, option, setting)
            except TypeError:
                raise Error(f"{option}: expected {kind}, got {setting!r}") from None
        options.take_kinds([_kind_number(kind) for kind in _words(kinds)])
        options.attributes = {
            str(attribute): str(value).lower() if isinstance(value, bool) else str(value)
            for attribute, value in (attributes or {}).items()
        }
        options.codecs = [] if codecs is None else [*_words(codecs), "none"]
        options.load_codecs(paths(plugins))
        options.give_up_after = to_duration("give_up_after", give_up_after)
        if state_dir is not None:
            options.keep_state_in(os.fsencode(state_dir))
        if first_model is not None:
            options.ship_with(os.fsencode(first_model))
        for tensor, value in _arrays.entries(expect or {}):
            raw = _arrays.to_raw(tensor, value)
            options.expect(tensor, raw.dtype, raw.shape, raw.data.size)
        self._states: dict[str, StateInMemory] = {}  # By job, without `state_dir`.
        self._state_dir = Path(os.fsdecode(state_dir)).absolute() if state_dir else None
        self._privacy: PrivacyEngine | None = None
        self._is_closed = False
        self._progress = progress
        reporter = None if progress is None else _reporter(weakref.ref(self))
        for option, function in [("sign", sign), ("id_token", id_token)]:
            if not (function is None or callable(function)):
                raise Error(f"{option}: expected a function, got {type(function).__name__}")
        self._native = _native.Client(options, _write_log, reporter, sign, id_token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Task]:
        return iter(self.next_task, None)

    def next_task(self, *, timeout: float | None = None) -> Task | None:
        """Waits for work, after giving back an unfinished task. None once the job is finished."""
        return self._ask(wait=True, timeout=timeout).task

    def check_in(self, *, timeout: float | None = None) -> CheckIn:
        """Asks once, for apps that may not stay running."""
        return self._ask(wait=False, timeout=timeout)

    def fetch_model(
        self, job: str | None = None, *, timeout: float | None = None
    ) -> dict[str, Array]:
        """The job's published model, exact, with no task; also once the job is finished.

        The client keeps a copy, and next time downloads only what differs from it. An open task is
        not disturbed. The errors are those of `find_model`.
        """
        began = time.monotonic()
        published = self.find_model(job, timeout=timeout)
        if timeout is not None:
            timeout = max(0.0, timeout - (time.monotonic() - began))
        return published.fetch(timeout=timeout)

    def find_model(self, job: str | None = None, *, timeout: float | None = None) -> PublishedModel:
        """Asks which model is published, for `job` or the client's own, and fetches no weights.

        The error's code is "not_found" if there is none, and "unauthenticated" if its signature
        does not hold.
        """
        if not isinstance(job, str | None):
            raise Error(f"job: expected a string, got {type(job).__name__}")
        facts = self._native.find_model(job or "", to_duration("timeout", timeout))
        return PublishedModel(self, job or "", facts)

    @property
    def pending(self) -> PendingUpdate | None:
        """The update that the next `next_task` or `check_in` will deliver first."""
        facts = self._native.pending()
        if facts is None:
            return None
        return PendingUpdate(round=facts[0], bytes=facts[1], provisional=facts[2])

    def discard_pending(self) -> None:
        """Drops that update, if there is one, and gives its task back. It needs no connection.

        A server that has all of the update already still counts it.
        """
        self._native.discard_pending()

    @property
    def held_version(self) -> int | None:
        """Names the model that the client holds. Equal versions mean equal models."""
        return self._native.held_version()

    def close(self) -> None:
        """Ends a call under way, and gives an open task back unless a state folder keeps it."""
        self._is_closed = True
        self._native.close()

    def _make_task(self, serial: int, facts: _native.TaskFacts) -> Task:
        return Task(self, serial, facts)

    def _ask(self, *, wait: bool, timeout: float | None) -> CheckIn:
        is_spent = self._privacy is not None and self._privacy.is_spent
        if is_spent and self.pending is None:
            _log.warning("the site's privacy budget is spent, so it takes no further part")
            return CheckIn(task=None, finished=True, come_back_after=0)
        offer, finished, milliseconds = self._native.ask(wait, to_duration("timeout", timeout))
        task = None if offer is None else self._make_task(*offer)
        if is_spent and task is not None:  # It has asked only to deliver its last update.
            task.give_back()
            return self._ask(wait=wait, timeout=timeout)
        return CheckIn(task=task, finished=finished, come_back_after=milliseconds / 1000)


def _words(words: Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _kind_number(kind: str) -> int:
    if kind not in KINDS:
        raise Error(f"kinds: expected {' or '.join(map(repr, KINDS))}, got {kind!r}")
    return KINDS.index(kind)


def _write_log(is_warning: bool, message: str) -> None:
    _log.log(logging.WARNING if is_warning else logging.INFO, "%s", message)


# The reference is weak because the garbage collector cannot see a cycle through native code.
def _reporter(owner: weakref.ref[Client]) -> Callable[[bool, int, int], None]:
    def report(is_upload: bool, done: int, total: int) -> None:
        direction = "upload" if is_upload else "download"
        if (client := owner()) and client._progress:
            client._progress(Progress(direction=direction, bytes_done=done, bytes_total=total))

    return report
