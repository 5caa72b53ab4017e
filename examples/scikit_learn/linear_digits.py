"""Five sites fit a logistic regression to scikit-learn's digits. Each has only four of the ten."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

import fedpress

SITES = 5
CLASSES = np.arange(10)


def classifier(weights: Mapping[str, Any]) -> SGDClassifier:
    # The default rate falls with the steps, and would begin again in every round.
    model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.03)
    model.coef_, model.intercept_, model.classes_ = weights["coef"], weights["intercept"], CLASSES
    return model


def train(task: fedpress.Task, index: int) -> None:
    x, y = images[owners == index], labels[owners == index]
    model = classifier(task.weights)
    model.partial_fit(x, y, classes=CLASSES)  # `fit` would keep only this site's classes.
    task.submit({"coef": model.coef_, "intercept": model.intercept_}, examples=len(x))


def evaluate(weights: Mapping[str, Any]) -> dict[str, float]:
    return {"accuracy": classifier(weights).score(test_images, test_labels)}


digits = load_digits()
images, test_images, labels, test_labels = train_test_split(
    digits.data / 16, digits.target, random_state=0
)
owners = (labels // 2 + np.arange(len(labels)) % 2) % SITES
first = {"coef": np.zeros((10, 64)), "intercept": np.zeros(10)}
result = fedpress.simulate(first, train=train, evaluate=evaluate, clients=SITES, rounds=30)
print(f"accuracy: {result.curve('accuracy')[1][-1]:.2%}")
