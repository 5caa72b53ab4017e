"""Flower's side of the speed benchmark: FedAvg on `start_server`, which is its fastest path."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server
from flwr.server import Server, ServerConfig, SimpleClientManager
from flwr.server.strategy import FedAvg
from safetensors.numpy import load_file, save_file
from workload import examples_of, step_of


class AnnouncingFedAvg(FedAvg):  # type: ignore[misc]
    def aggregate_fit(self, server_round: int, *arguments: Any) -> Any:
        mean = super().aggregate_fit(server_round, *arguments)
        print(f"round {server_round}/", flush=True)
        return mean


class Client(NumPyClient):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        self._number = number

    def fit(self, parameters: list[Any], config: dict[str, Any]) -> Any:
        for values in parameters:
            values += np.float32(step_of(self._number, config["round"]))
        return parameters, examples_of(self._number), {}


def serve(address: str, tls: bool, clients: int, rounds: int) -> None:
    first = dict(sorted(load_file("first.safetensors").items()))
    names = list(first)
    strategy = AnnouncingFedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        accept_failures=False,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=ndarrays_to_parameters([first.pop(name) for name in names]),
    )
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    files = [Path("tls", name) for name in ["ca.crt", "server.crt", "server.key"]]
    start_server(
        server_address=address,
        server=server,
        config=ServerConfig(num_rounds=rounds),
        certificates=tuple(file.read_bytes() for file in files) if tls else None,
    )
    sys.stdin.read()  # Until it has been measured.
    last = parameters_to_ndarrays(server.parameters)
    save_file(dict(zip(names, last, strict=True)), "last.safetensors")


def join(address: str, tls: bool, *numbers: int) -> None:
    def take_part(number: int) -> None:
        start_client(
            server_address=address,
            client=Client(number).to_client(),
            insecure=not tls,
            root_certificates=Path("tls/ca.crt").read_bytes() if tls else None,
        )

    with ThreadPoolExecutor(len(numbers)) as pool:
        list(pool.map(take_part, numbers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("role", choices=["serve", "join"])
    parser.add_argument("numbers", type=int, nargs="+", help="clients and rounds, or who joins")
    options = parser.parse_intermixed_args()
    (serve if options.role == "serve" else join)(options.address, options.tls, *options.numbers)
