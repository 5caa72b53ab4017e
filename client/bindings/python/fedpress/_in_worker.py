"""What runs in a worker, and the forms in which its work comes and goes."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
import traceback
import zipfile
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from fedpress import _native
from fedpress._errand import Errand, ErrandClient, Outcome, Train

# In a worker: the last training function, by its key. So what it has cached stays loaded.
_loaded: dict[str, Train] = {}


@dataclass(frozen=True)
class Reply:
    outcome: Outcome | None = None  # None if the worker lacks the function, or after a failure.
    archive: bytes | None = None
    exception: bytes | None = None
    traceback: str = ""


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    zipfile.ZipFile(io.BytesIO(archive)).extractall(draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def set_up(parent: int, is_throwaway: bool) -> None:
    """Ctrl-C is the parent's to handle, and a worker must not outlive one that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    multiprocessing.set_start_method("fork", force=True)  # A data loader cannot use loky's.
    if is_throwaway:
        _native.treat_files_as_throwaway()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def load(key: str, function: bytes) -> Train:
    train: Train = pickle.loads(function)
    _loaded.clear()
    _loaded[key] = train
    return train


def run(order: bytes) -> Reply:
    _, key, function, errand, archive = pickle.loads(order)
    try:
        train = _loaded.get(key) or (function and load(key, function))
        if not train:
            return Reply()
        if archive is None:
            return Reply(_train(errand, train))
        with tempfile.TemporaryDirectory() as home:
            errand = dataclasses.replace(errand, folder=Path(home, errand.folder.name))
            unpack(archive, errand.folder)
            return Reply(_train(errand, train), pack(errand.folder))
    except BaseException as error:
        exception = None
        with contextlib.suppress(Exception):
            exception = cloudpickle.dumps(error) if isinstance(error, Exception) else None
        return Reply(exception=exception, traceback=traceback.format_exc().rstrip())


def _train(errand: Errand, train: Train) -> Outcome:
    with ErrandClient(errand) as client:
        return client.train(train)
