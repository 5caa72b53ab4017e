"""Flower's `start_server`, with one stream for each client. Its arguments: ADDRESS [NUMBER]"""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server
from flwr.server import ServerConfig
from flwr.server.strategy import FedAvg

from wan import task

FIRST = task.first_model()


class Client(NumPyClient):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        self._number = number

    def fit(self, parameters: list[Any], config: dict[str, Any]) -> Any:
        model = dict(zip(FIRST, parameters, strict=True))
        return parameters, task.train(model, self._number, config["round"]), {}


def serve(address: str) -> None:
    """A round goes on without the clients whose streams have broken."""

    def announce(number: int, parameters: list[Any], _: object) -> None:
        task.announce(dict(zip(FIRST, parameters, strict=True)), number)

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=task.CLIENTS,
        min_available_clients=task.CLIENTS,
        evaluate_fn=announce,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=ndarrays_to_parameters(list(FIRST.values())),
    )
    files = [Path("tls", name) for name in ["ca.crt", "server.crt", "server.key"]]
    start_server(
        server_address=address,
        strategy=strategy,
        config=ServerConfig(num_rounds=task.MOST_ROUNDS),
        certificates=tuple(file.read_bytes() for file in files),
    )


def join(address: str, number: int) -> None:
    task.shard_of(number)
    while True:
        with contextlib.suppress(grpc.RpcError):
            start_client(
                server_address=address,
                client=Client(number).to_client(),
                root_certificates=Path("tls/ca.crt").read_bytes(),
            )
        time.sleep(0.5)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        join(sys.argv[1], int(sys.argv[2]))
    else:
        serve(sys.argv[1])
