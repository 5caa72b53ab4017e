"""Real SDK clients for tests."""

import fedpress


def join(server, name="a", **options):
    """`server` is whatever has the address to dial."""
    return fedpress.Client(server=server.address, name=name, insecure=True, **options)


def deliver(client, step=0, **report):
    """Adds `step` to the next task's "w", and returns the receipt."""
    task = client.next_task(timeout=60)
    weights = task.weights | {"w": task.weights["w"] + step}
    return task.submit(weights, timeout=120, **({"examples": 1} | report))
