"""Ten clients train a small CNN on Fashion-MNIST. Usage: fashion_mnist.py [ROUNDS]"""

import gzip
import sys

import numpy as np
import torch
from torch import nn

import fedpress
import fedpress.torch

DATA = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist
CLIENTS = 10


def read(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    with gzip.open(f"{DATA}/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 1, 28, 28)
    with gzip.open(f"{DATA}/{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return torch.tensor(images), torch.tensor(labels).long()


def network() -> nn.Module:
    features = nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 10))


def train(task: fedpress.Task, index: int) -> None:
    x, y = images[index::CLIENTS] / 255, labels[index::CLIENTS]
    model = network()
    fedpress.torch.load(task, model)
    optimizer = torch.optim.SGD(model.parameters(), task.config["learning_rate"])
    pairs = [(now, now.detach().clone()) for now in model.parameters()]
    for batch in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
        drift = sum((now - start).square().sum() for now, start in pairs)
        (loss + task.config.get("mu", 0) / 2 * drift).backward()  # fedprox gives mu.
        optimizer.step()
    task.submit(model.state_dict(), examples=len(x), metrics={"loss": loss})


images, labels = read("train")  # Each worker gets a copy, once.
model = network().eval()
rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 10
result = fedpress.simulate(
    model.state_dict(), train=train, clients=CLIENTS, rounds=rounds, config={"learning_rate": 0.1}
)
fedpress.torch.load(result.weights, model)
test_images, test_labels = read("t10k")
print(f"accuracy: {(model(test_images / 255).argmax(1) == test_labels).float().mean():.2%}")
