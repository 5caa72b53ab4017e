"""Three sites train a Keras 3 model on scikit-learn's digits. KERAS_BACKEND picks the backend."""

from collections.abc import Mapping
from typing import Any

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fedpress

SITES = 3


def network(weights: Mapping[str, Any] | None = None) -> keras.Model:
    # Without names, Keras numbers the layers by how many the process has made so far.
    layers = [
        keras.Input((64,)),
        keras.layers.Dense(32, activation="relu", name="hidden"),
        keras.layers.BatchNormalization(momentum=0.9, name="norm"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(10, activation="softmax", name="out"),
    ]
    model = keras.Sequential(layers, name="digits")
    model.compile(
        keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    if weights is not None:
        model.set_weights([weights[variable.path] for variable in model.weights])
    return model


def weights_of(model: keras.Model) -> dict[str, Any]:
    return {variable.path: variable.numpy() for variable in model.weights}


def train(task: fedpress.Task, index: int) -> None:
    x, y = images[index::SITES], labels[index::SITES]
    model = network(task.weights)
    losses = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    task.submit(weights_of(model), examples=len(x), metrics={"loss": losses[-1]})


digits = load_digits()
images, test_images, labels, test_labels = train_test_split(
    digits.data / 16, digits.target, random_state=0
)
keras.utils.set_random_seed(0)
result = fedpress.simulate(weights_of(network()), train=train, clients=SITES, rounds=4)
_, accuracy = network(result.weights).evaluate(test_images, test_labels, verbose=0)
print(f"accuracy: {accuracy:.2%}")
