"""Flower's SuperLink and SuperNodes, which send a model in parts and try each part again."""

from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from wan import task


def to_record(model: task.Model) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in model.items()})


def to_model(record: ArrayRecord) -> task.Model:
    return {name: array.numpy() for name, array in record.items()}


def train(message: Message, context: Context) -> Message:
    model = to_model(message.content["arrays"])
    number = message.content["config"]["server-round"]
    examples = task.train(model, context.node_config["number"], number)
    content = {"arrays": to_record(model), "metrics": MetricRecord({"num-examples": examples})}
    return Message(RecordDict(content), reply_to=message)


def lead(grid: Grid, _: Context) -> None:
    strategy = FedAvg(
        fraction_evaluate=0, min_train_nodes=task.CLIENTS, min_available_nodes=task.CLIENTS
    )
    strategy.start(
        grid,
        to_record(task.first_model()),
        task.MOST_ROUNDS,
        evaluate_fn=lambda number, arrays: task.announce(to_model(arrays), number),
    )


client = ClientApp()
server = ServerApp()
client.train()(train)
server.main()(lead)
