"""FedBN (Li et al. 2021): sites share all but their BatchNorm layers. Usage: fedbn.py [--shared]

Each site's scanner gives the digits another brightness and contrast. With --shared the BatchNorm
layers are averaged too, for comparison.
"""

import sys
from collections import OrderedDict

import torch
from sklearn.datasets import load_digits
from torch import nn

import fedpress
import fedpress.torch

SCANNERS = [(1.0, 0.0), (0.5, 0.3), (4.0, -1.0), (8.0, 2.0)]  # Contrast and brightness.
SITES = len(SCANNERS)
HELD_OUT = 100  # Of each site's digits.


def network() -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            hidden=nn.Linear(64, 32), norm=nn.BatchNorm1d(32), relu=nn.ReLU(), out=nn.Linear(32, 10)
        )
    )


def train(task: fedpress.Task, index: int) -> None:
    contrast, brightness = SCANNERS[index]
    x, y = images[index::SITES] * contrast + brightness, labels[index::SITES]
    model = network()
    own = {name: torch.tensor(array) for name, array in task.state.items()}  # Empty at first.
    model.load_state_dict(own, strict=False)
    fedpress.torch.load(task, model)  # It leaves the local tensors alone.

    if task.kind == "evaluate":
        is_right = model.eval()(x[:HELD_OUT]).argmax(1) == y[:HELD_OUT]
        task.submit(examples=HELD_OUT, metrics={"accuracy": is_right.float().mean()})
        return
    x, y = x[HELD_OUT:], y[HELD_OUT:]
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    weights = model.state_dict()
    task.state.update(
        {name: weights[name] for name in weights if task.tensors[name].role == "local"}
    )
    task.submit(weights, examples=len(x))


digits = load_digits()
images, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
layers = [] if "--shared" in sys.argv else [{"match": "norm.*", "role": "local"}]
torch.manual_seed(0)
result = fedpress.simulate(
    network().state_dict(),
    train=train,
    clients=SITES,
    rounds=10,
    settings={"layer": layers, "evaluation": {"clients": SITES, "every": 10}},
)
for site in result.history[-1]["evaluation"]["sites"]:
    print(f"{site['name']}: accuracy {site['metrics']['accuracy']:.0%}")
