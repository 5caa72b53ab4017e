"""A fedpress client. Its arguments: CREDENTIALS NUMBER"""

import sys

import fedpress
from wan import task as training

if __name__ == "__main__":
    number = int(sys.argv[2])
    training.shard_of(number)  # Every system's clients load their data before they connect.
    with fedpress.Client(sys.argv[1]) as client:
        for task in client:
            examples = training.train(task.weights, number, task.round)
            task.submit(task.weights, examples=examples)
