"""SCAFFOLD's corrections on a module, against the paper's steps written out on its gradients."""

import copy

import torch
from torch import nn

import fedpress
import fedpress.scaffold
import fedpress.torch

SITES, STEPS, RATE, ROUNDS = 3, 4, 0.05, 3


def network():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
    net.append(nn.Linear(4, 4))
    net[4].weight = net[3].weight
    net[0].bias.requires_grad_(False)
    return net


def loss_of(net, index):
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(index)) + index
    return (net(x) - x.roll(index, 1)).square().mean()


def train(task, index):
    net = network()
    fedpress.torch.load(task, net)
    controls = fedpress.scaffold.Controls(task, RATE)
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss_of(net, index).backward()
        optimizer.step()
        controls.correct(net.state_dict())
    task.submit(controls.finish(net.state_dict()), examples=1)


def by_the_paper():
    def trained(net):
        return [parameter for parameter in net.parameters() if parameter.requires_grad]

    flat = nn.utils.parameters_to_vector
    server = network()
    own = torch.zeros(SITES, len(flat(trained(server))))
    for _ in range(ROUNDS):
        control, start = own.mean(0), flat(trained(server)).detach()
        nets = [copy.deepcopy(server) for _ in range(SITES)]
        for index, net in enumerate(nets):
            now = start
            for _ in range(STEPS):
                gradient = flat(torch.autograd.grad(loss_of(net, index), trained(net)))
                now = now - RATE * (gradient - own[index] + control)
                nn.utils.vector_to_parameters(now, trained(net))
            own[index] += (start - now) / (STEPS * RATE) - control
        states = [net.state_dict() for net in nets]
        server.load_state_dict(
            {name: sum(one[name] for one in states) / SITES for name in states[0]}
        )
    return server


def test_a_module_with_batchnorm_and_tied_and_frozen_weights_follows_the_paper(tmp_path):
    fedpress.torch.save(network(), tmp_path / "first")
    result = fedpress.simulate(
        tmp_path / "first",
        train=train,
        clients=SITES,
        rounds=ROUNDS,
        settings={"aggregation": {"strategy": "scaffold"}},
        folder=tmp_path,
    )
    final = fedpress.load(tmp_path / "final.safetensors")
    controlled = {name.removeprefix("scaffold/") for name in final.keys() - result.weights.keys()}
    assert controlled == {"0.weight", "1.weight", "1.bias", "3.weight", "3.bias", "4.bias"}
    net = network()
    fedpress.torch.load(tmp_path / "final.safetensors", net)
    torch.testing.assert_close(net.state_dict(), by_the_paper().state_dict())


def test_tied_weights_are_corrected_once_in_a_job_that_does_not_know_of_the_tie():
    settings = {"aggregation": {"strategy": "scaffold"}}
    result = fedpress.simulate(
        network().state_dict(), train=train, clients=SITES, rounds=ROUNDS, settings=settings
    )
    net = network()
    fedpress.torch.load(result.weights, net)
    torch.testing.assert_close(net.state_dict(), by_the_paper().state_dict())


def test_a_file_gets_the_same_controls_by_its_path_and_once_it_is_loaded(tmp_path):
    path = tmp_path / "module.safetensors"
    fedpress.torch.save(
        nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.Linear(2, 1)), path
    )
    for model in path, fedpress.load(path):
        controls = {name for name in fedpress.scaffold.with_controls(model) if "/" in name}
        assert controls == {"scaffold/1.weight", "scaffold/1.bias"}
