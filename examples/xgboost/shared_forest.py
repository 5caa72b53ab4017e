"""Three sites boost one XGBoost model on scikit-learn's breast cancer data.

The model is a payload of XGBoost's JSON. In a round each site grows a few trees on top of it, and
the hook appends them all, with their leaves scaled by the site's share of the examples.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import fedpress

TREES = 2  # From each site in each round.
# Without a base_score, each site would estimate its own.
PARAMETERS = {"objective": "binary:logistic", "base_score": 0.5, "max_depth": 3, "eta": 0.3}


def booster_of(weights: Mapping[str, Any]) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(weights["forest"]))


def train(task: fedpress.Task, index: int) -> None:
    data = xgboost.DMatrix(*sites[index])
    grown = xgboost.train(PARAMETERS, data, TREES, xgb_model=booster_of(task.weights))
    new_trees = grown[grown.num_boosted_rounds() - TREES :]
    task.submit({"forest": new_trees.save_raw("json")}, examples=data.num_row())


def aggregate(weights: dict[str, Any], updates: fedpress.Updates) -> dict[str, bytes]:
    document = json.loads(weights["forest"])
    forest = document["learner"]["gradient_booster"]["model"]
    total = sum(update.weight for update in updates)
    for update in updates:
        sent = json.loads(update.payloads["forest"])["learner"]["gradient_booster"]["model"]
        for tree in sent["trees"]:
            for node, child in enumerate(tree["left_children"]):
                if child == -1:  # A leaf has its value where a split has its threshold.
                    tree["split_conditions"][node] *= update.weight / total
            forest["trees"].append(tree | {"id": len(forest["trees"])})
    count = len(forest["trees"])
    forest["gbtree_model_param"]["num_trees"] = str(count)
    forest |= {"tree_info": [0] * count, "iteration_indptr": list(range(count + 1))}
    return {"forest": json.dumps(document, separators=(",", ":")).encode()}


def evaluate(weights: Mapping[str, Any]) -> dict[str, float]:
    return {"accuracy": np.mean((booster_of(weights).inplace_predict(test_x) > 0.5) == test_y)}


x, test_x, y, test_y = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
sites = list(zip(np.split(x, [80, 220]), np.split(y, [80, 220]), strict=True))
no_trees = xgboost.train(PARAMETERS, xgboost.DMatrix(np.zeros((1, x.shape[1])), [0]), 0)
result = fedpress.simulate(
    {"forest": fedpress.Payload(no_trees.save_raw("json"), capacity=2**20)},
    train=train,
    aggregate=aggregate,
    evaluate=evaluate,
    clients=len(sites),
    rounds=5,
)
print(f"accuracy: {result.curve('accuracy')[1][-1]:.2%}")
