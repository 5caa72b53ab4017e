"""Real SDK clients for tests."""

from concurrent.futures import ThreadPoolExecutor

import fedpress


def join(server, name="a", **options):
    """`server` is whatever has the address to dial."""
    return fedpress.Client(server=server.address, name=name, insecure=True, **options)


def deliver(client, step=0, **report):
    """Adds `step` to the next task's "w", and returns the receipt."""
    task = client.next_task(timeout=60)
    weights = task.weights | {"w": task.weights["w"] + step}
    return task.submit(weights, timeout=120, **({"examples": 1} | report))


class Crowd:
    """Clients that work at once, as those of a secure round must."""

    def __init__(self):
        self._pool = ThreadPoolExecutor(200)
        self._clients = set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for client in self._clients:
            client.close()
        self._pool.shutdown()

    def start(self, work, client):
        self._clients.add(client)
        return self._pool.submit(work, client)

    def deliver(self, client, change, **report):
        """Adds `change` to the next task's tensors. Returns the future of the receipt."""

        def work(client):
            task = client.next_task(timeout=60)
            changes = change if isinstance(change, dict) else {"w": change}
            trained = {name: task.weights[name] + step for name, step in changes.items()}
            return task.submit(task.weights | trained, timeout=120, **({"examples": 1} | report))

        return self.start(work, client)

    def run_round(self, clients, changes, **report):
        pairs = zip(clients, changes, strict=True)
        for receipt in [self.deliver(client, change, **report) for client, change in pairs]:
            assert receipt.result().accepted
