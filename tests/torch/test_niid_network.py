"""The benchmark's own network, against PyTorch."""

import gzip

import numpy as np
import torch
from torch import nn

import fedpress.torch


def first_test_images(name, offset, size):
    with gzip.open(f"/usr/share/datasets/fashion-mnist/t10k-{name}-ubyte.gz") as file:
        return torch.tensor(np.frombuffer(file.read(), np.uint8, size, offset))


def test_three_steps_equal_pytorchs(site):
    net = nn.ModuleDict({"conv1": nn.Conv2d(1, 6, 5), "conv2": nn.Conv2d(6, 16, 5)})
    net.update({"fc1": nn.Linear(256, 120), "fc2": nn.Linear(120, 84), "fc3": nn.Linear(84, 10)})
    site.run("new", "net", 1, program="niid_bench")
    fedpress.torch.load(site.folder / "net", net)
    first = fedpress.load(site.folder / "net")
    site.run("step", "net", program="niid_bench")

    images = first_test_images("images-idx3", 16, 50 * 784).reshape(50, 1, 28, 28) / 255
    labels = first_test_images("labels-idx1", 8, 50).long()
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, weight_decay=1e-5)
    for _ in range(3):
        x = torch.max_pool2d(net.conv1(images).relu(), 2)
        x = torch.max_pool2d(net.conv2(x).relu(), 2).flatten(1)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net.fc3(net.fc2(net.fc1(x).relu()).relu()), labels).backward()
        optimizer.step()
    for name, ours in fedpress.load(site.folder / "net").items():
        theirs = net.state_dict()[name].numpy()
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs - first[name]), name
