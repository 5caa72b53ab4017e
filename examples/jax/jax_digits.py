"""Four sites train a network in plain JAX on scikit-learn's digits. Its parameters are a pytree."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fedpress

SITES = 4


def layer(seed: int, inputs: int, outputs: int) -> dict[str, jax.Array]:
    kernel = jax.random.normal(jax.random.key(seed), (inputs, outputs)) / inputs**0.5
    return {"kernel": kernel, "bias": jnp.zeros(outputs)}


def to_weights(tree: Any) -> dict[str, jax.Array]:
    """Names each leaf by its path, such as "hidden.kernel"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def to_tree(weights: Mapping[str, Any]) -> Any:
    return jax.tree.unflatten(
        jax.tree.structure(first), [weights[name] for name in to_weights(first)]
    )


def logits(tree: Any, x: jax.Array) -> jax.Array:
    hidden = jax.nn.relu(x @ tree["hidden"]["kernel"] + tree["hidden"]["bias"])
    return hidden @ tree["out"]["kernel"] + tree["out"]["bias"]


def loss(tree: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(logits(tree, x))[jnp.arange(len(y)), y].mean()


def descend(tree: Any, x: jax.Array, y: jax.Array, rate: float) -> Any:
    return jax.tree.map(lambda value, slope: value - rate * slope, tree, jax.grad(loss)(tree, x, y))


def train(task: fedpress.Task, index: int) -> None:
    x, y = images[index::SITES], labels[index::SITES]
    tree = to_tree(task.weights)
    for batch in np.random.randint(len(x), size=(20, 32)):
        tree = step(tree, x[batch], y[batch], task.config["learning_rate"])
    task.submit(to_weights(tree), examples=len(x), metrics={"loss": loss(tree, x, y)})


def evaluate(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {"accuracy": (logits(to_tree(weights), test_images).argmax(1) == test_labels).mean()}


digits = load_digits()
images, test_images, labels, test_labels = train_test_split(
    digits.data / 16, digits.target, random_state=0
)
first = {"hidden": layer(0, 64, 32), "out": layer(1, 32, 10)}
step = jax.jit(descend)  # Each worker compiles it once.
result = fedpress.simulate(
    to_weights(first),
    train=train,
    evaluate=evaluate,
    clients=SITES,
    rounds=10,
    config={"learning_rate": 0.3},
)
print(f"accuracy: {result.curve('accuracy')[1][-1]:.2%}")
