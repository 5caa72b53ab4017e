"""Flower's side of the simulation benchmark. Its arguments: CLIENTS COHORT ROUNDS WORKERS"""

import json
import sys
import time
from typing import Any

import demo_task
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

CLIENTS, COHORT, ROUNDS, WORKERS = map(int, sys.argv[1:])


def to_record(model: dict[str, Any]) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in model.items()})


def to_model(record: ArrayRecord) -> dict[str, Any]:
    return {name: array.numpy() for name, array in record.items()}


def train(message: Message, context: Context) -> Message:
    model = to_model(message.content["arrays"])
    number = message.content["config"]["server-round"]
    examples = demo_task.train_epoch(model, context.node_config["partition-id"], CLIENTS, number)
    content = {"arrays": to_record(model), "metrics": MetricRecord({"num-examples": examples})}
    return Message(RecordDict(content), reply_to=message)


def lead(grid: Grid, context: Context) -> None:
    strategy = FedAvg(
        fraction_train=COHORT / CLIENTS,
        fraction_evaluate=0,
        min_train_nodes=COHORT,
        min_available_nodes=CLIENTS,
    )
    result = strategy.start(
        grid,
        to_record(demo_task.first_model()),
        ROUNDS,
        evaluate_fn=lambda *_: ends.append(time.perf_counter()),
    )
    last.update(to_model(result.arrays))


if __name__ == "__main__":
    ends: list[float] = []  # Of the first model, and of each round.
    last: dict[str, Any] = {}
    client_app, server_app = ClientApp(), ServerApp()
    client_app.train()(train)
    server_app.main()(lead)
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": WORKERS},
    }
    began = time.perf_counter()
    run_simulation(server_app, client_app, CLIENTS, backend_config=backend)
    seconds = time.perf_counter() - began
    print(json.dumps([seconds, (ends[-1] - ends[1]) / (ROUNDS - 1), demo_task.accuracy(last)]))
