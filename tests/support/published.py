"""Fetching published models, and what they must equal."""

import numpy as np
from harness import wait_for

import fedpress


class Device:
    """A client that notes the bytes of each download."""

    def __init__(self, server, name="device", **options):
        self._moved = []
        if not isinstance(server, dict):
            server = {"server": server.address, "name": name, "insecure": True}
        self.client = fedpress.Client(**server, progress=self._moved.append, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.close()

    def fetch(self):
        """The weights, and the bytes of their last download, less those that it skipped."""
        self._moved.clear()
        weights = self.client.fetch_model(timeout=60)
        return weights, self._moved[-1].bytes_total if self._moved else 0

    def await_round(self, number):
        wait_for(lambda: self.client.find_model(timeout=60).round == number)
        return self.fetch()


def weights_like_a_network(size, seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, size).astype(np.float32)


def assert_same_bits(fetched, exported):
    def bits(model):
        return {name: (array.dtype, array.shape, array.tobytes()) for name, array in model.items()}

    assert fetched.keys() == exported.keys()
    assert [name for name, facts in bits(fetched).items() if facts != bits(exported)[name]] == []
