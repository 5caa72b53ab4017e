"""Ten sites train with record-level privacy, by Opacus. Usage: private_sites.py [ROUNDS]

A real site runs `run_site` with `fedpress.Client("site.toml", state_dir="state")`.
"""

import gzip
import sys
import tempfile

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedpress
import fedpress.torch

DATA = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist
SITES, EPSILON, DELTA = 10, 8, 1e-5
ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 20


def read(part: str) -> TensorDataset:
    with gzip.open(f"{DATA}/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(f"{DATA}/{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return TensorDataset(torch.tensor(images) / 127.5 - 1, torch.tensor(labels).long())


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 10))


def run_site(client: fedpress.Client, index: int) -> None:
    records = TensorDataset(*all_records[index::SITES])
    engine = fedpress.torch.privacy_engine(client, epsilon=EPSILON, delta=DELTA)
    model = network()
    # The noise is the site's own choice, so nothing here comes from a task.
    model, optimizer, loss_of, loader = engine.make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=1.0),
        data_loader=DataLoader(records, batch_size=250),
        criterion=nn.CrossEntropyLoss(),
        target_epsilon=EPSILON,
        target_delta=DELTA,
        epochs=ROUNDS,
        max_grad_norm=1.0,
        grad_sample_mode="ghost",
    )
    for task in client:
        fedpress.torch.load(task, model)
        for images, labels in loader:
            if engine.is_spent:
                break
            optimizer.zero_grad()
            loss_of(model(images), labels).backward()
            optimizer.step()
        task.submit(model.state_dict(), examples=len(records))


all_records = read("train")
model = network()
with tempfile.TemporaryDirectory() as state:
    result = fedpress.simulate(
        model.state_dict(),
        run_site,
        clients=SITES,
        rounds=ROUNDS,
        client_options={"state_dir": state},
    )
fedpress.torch.load(result.weights, model)
test_images, test_labels = read("t10k").tensors
print(f"accuracy: {(model(test_images).argmax(1) == test_labels).float().mean():.2%}")
print(f"epsilon: {result.history[-1]['self_reported_epsilon']:.3f}")
