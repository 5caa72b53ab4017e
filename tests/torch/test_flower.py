"""Clients written for Flower, with Flower's own averaging as the reference."""

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.server.strategy.aggregate import aggregate
from torch import nn

import fedpress
import fedpress.flower
import fedpress.torch


class Stepper(NumPyClient):
    """Twelve arrays of one shape, so that only their order tells them apart."""

    def __init__(self, index):
        self.index = index

    def get_parameters(self, config):
        return [np.full(2, position, np.float32) for position in range(12)]

    def fit(self, parameters, config):
        step = config["rate"] * config["server_round"] * self.index
        trained = [array + step * position for position, array in enumerate(parameters)]
        return trained, self.index + 1, {"loss": 0.5, "site": "text"}


def stack():
    torch.manual_seed(0)
    return nn.Sequential(*[nn.Linear(2, 2) for _ in range(12)], nn.BatchNorm1d(2))


class TorchClient(NumPyClient):
    def __init__(self, net):
        self.net = net

    def fit(self, parameters, config):
        names = self.net.state_dict().keys()
        self.net.load_state_dict(
            {k: torch.tensor(v) for k, v in zip(names, parameters, strict=True)}
        )
        self.net[10].bias.data += 1
        return [value.numpy() for value in self.net.state_dict().values()], 1, {}


class SortedClient(TorchClient):
    def get_parameters(self, config):
        state = self.net.state_dict()
        order = sorted(state, key=lambda name: (name.split(".")[0] == "12", name.split(".")[0]))
        return [state[name].numpy() for name in order]


def simulate(model, make_run, clients=1):
    return fedpress.simulate(model, make_run, clients=clients, rounds=2, config={"rate": 0.25})


def test_an_unchanged_client_gives_flowers_own_average(tmp_path):
    expected = Stepper(0).get_parameters({})
    fedpress.flower.save(expected, tmp_path / "first")
    result = simulate(tmp_path / "first", lambda c, i: fedpress.flower.run(Stepper(i), c), 3)
    for number in (1, 2):
        config = {"rate": 0.25, "server_round": number}
        expected = aggregate([Stepper(i).fit(expected, config)[:2] for i in range(3)])
    np.testing.assert_allclose(fedpress.flower.to_list(result.weights), expected, rtol=1e-6)
    assert result.history[0]["metrics"] == {"loss": 0.5}


def test_a_module_gives_the_order_for_a_model_with_real_names():
    net = stack()
    result = simulate(
        stack().state_dict(), lambda c, _: fedpress.flower.run(TorchClient(net), c, module=net)
    )
    for name, tensor in stack().state_dict().items():
        np.testing.assert_allclose(
            result.weights[name], tensor + 2 * (name == "10.bias"), rtol=1e-6
        )


def test_state_that_is_no_tensor_has_no_place_in_the_list():
    class Versioned(nn.Linear):
        def get_extra_state(self):
            return {"version": 2}

    class Doubler(NumPyClient):
        def fit(self, parameters, config):
            net.weight.data, net.bias.data = (2 * torch.tensor(array) for array in parameters)
            return [net.weight.detach().numpy(), net.bias.detach().numpy()], 1, {}

    net = Versioned(2, 2)
    expected = 4 * net.bias.detach()
    result = simulate(net.state_dict(), lambda c, _: fedpress.flower.run(Doubler(), c, module=net))
    np.testing.assert_allclose(result.weights["bias"], expected, rtol=1e-6)


def test_the_files_order_is_never_used():
    with pytest.raises(fedpress.Error, match="does not say in which order"):
        simulate(stack().state_dict(), lambda c, _: fedpress.flower.run(TorchClient(stack()), c))


def test_another_order_than_the_modules_is_refused_though_all_shapes_fit():
    net = stack()
    with pytest.raises(fedpress.Error, match=r"array 4 .* is not the module's '2.weight'"):
        simulate(
            net.state_dict(), lambda c, _: fedpress.flower.run(SortedClient(net), c, module=net)
        )


def test_equal_first_values_do_not_hide_a_wrong_order():
    net = nn.LayerNorm(3)
    net.weight.data.zero_()

    class Backwards(NumPyClient):
        def get_parameters(self, config):
            return [net.bias.detach().numpy(), net.weight.detach().numpy()]

        def fit(self, parameters, config):
            net.weight.data += 1
            return self.get_parameters({}), 1, {}

    with pytest.raises(fedpress.Error, match="array 0"):
        simulate(
            net.state_dict(),
            lambda c, _: fedpress.flower.run(Backwards().to_client(), c, module=net),
        )


def test_evaluate_tasks_go_to_the_clients_evaluate(tmp_path):
    class Judge(Stepper):
        def evaluate(self, parameters, config):
            return float(parameters[11][0]), 1, {"accuracy": 1}

    fedpress.flower.save(Judge(0).get_parameters({}), tmp_path / "first")
    result = fedpress.simulate(
        tmp_path / "first",
        lambda client, _: fedpress.flower.run(Judge(0), client),
        clients=1,
        rounds=1,
        config={"rate": 1},
        settings={"evaluation": {"clients": 1}},
        client_options={"kinds": ["train", "evaluate"]},
    )
    assert result.history[0]["evaluation"]["metrics"] == {"loss": 11, "accuracy": 1}
