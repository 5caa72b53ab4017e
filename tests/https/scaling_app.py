"""An app for tests to kill. It scales one task's weights, and prints its progress."""

import sys

import fedpress

credentials, state_dir, factor = sys.argv[1:]


def report(progress):
    print(progress.direction, progress.bytes_done, flush=True)


with fedpress.Client(credentials, state_dir=state_dir, progress=report) as client:
    task = client.next_task()
    assert task.submit({"w": task.weights["w"] * int(factor)}, examples=1).accepted
