"""The study that tests/samples/study-1 has stored after two rounds. It must not change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fedpress


def train(task, index):
    task.state["tasks"] = task.state.get("tasks", 0) + 1
    step = task.config["step"] * task.state["tasks"]
    task.submit(
        {"w": task.weights["w"] + step, "counts": [1, index], "notes": b"%d" % index}, examples=1
    )


def aggregate(weights, updates):
    notes = b"".join(update.payloads["notes"] for update in updates)
    return {"w": weights["w"] + updates[0].change["w"], "notes": weights["notes"] + notes}


def double_step(ended):
    ended.next_config["step"] *= 2


def run_study(folder, rounds):
    with ThreadPoolExecutor(1) as executor:
        return fedpress.simulate(
            {"w": np.zeros(2), "counts": np.array([0, 0]), "notes": fedpress.Payload(capacity=16)},
            train=train,
            clients=2,
            rounds=rounds,
            config={"step": 1},
            settings={"layer": [{"match": "counts", "role": "sum"}]},
            aggregate=aggregate,
            on_round=double_step,
            conditions=fedpress.Conditions(train_seconds=10),
            executor=executor,
            folder=folder,
        )
