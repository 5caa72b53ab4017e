"""Federated learning with compression: the SDK, the codecs, and the server as a program.

A client is a loop:

    with fedpress.Client("site-a.toml") as client:
        for task in client:
            weights = train(task.weights, task.config)
            task.submit(weights, examples=len(data))
"""

from fedpress import _native
from fedpress._client import CheckIn, Client, PendingUpdate, Progress
from fedpress._errors import Error
from fedpress._offered_model import TensorInfo
from fedpress._published import PublishedModel
from fedpress._simulate import Simulation, simulate
from fedpress._storage import decode, encode, load, save
from fedpress._task import Receipt, Task

__version__: str = _native.version

__all__ = [
    "CheckIn",
    "Client",
    "Error",
    "PendingUpdate",
    "Progress",
    "PublishedModel",
    "Receipt",
    "Simulation",
    "Task",
    "TensorInfo",
    "decode",
    "encode",
    "load",
    "save",
    "simulate",
]
