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
from fedpress._hook_arguments import Round, Update, Updates
from fedpress._offered_model import TensorInfo
from fedpress._payload import Payload
from fedpress._published import PublishedModel
from fedpress._results import Result, Simulation, plot
from fedpress._serve import serve
from fedpress._simulate import simulate
from fedpress._storage import decode, encode, load, save
from fedpress._task import Receipt, Task
from fedpress._timeline import Conditions

__version__: str = _native.version

__all__ = [
    "CheckIn",
    "Client",
    "Conditions",
    "Error",
    "Payload",
    "PendingUpdate",
    "Progress",
    "PublishedModel",
    "Receipt",
    "Result",
    "Round",
    "Simulation",
    "Task",
    "TensorInfo",
    "Update",
    "Updates",
    "decode",
    "encode",
    "load",
    "plot",
    "save",
    "serve",
    "simulate",
]
