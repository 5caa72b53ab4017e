"""Two pretrained models and their data, sized so that two cores can fine-tune them."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import timm
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass
class Study:
    model: torch.nn.Module
    clients: int
    rounds: int
    checkpoints: tuple[int, ...]  # The rounds after which it is scored.
    train: Callable[[int, int], int]  # Takes the client and the round, and gives the examples.
    score: Callable[[], float]


def read_images(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Padded to 32 by 32 pixels, with three equal channels."""

    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

    images = functional.pad(read("images-idx3", 16).view(-1, 1, 28, 28), (2, 2, 2, 2))
    return ((images / 255 - 0.286) / 0.353).expand(-1, 3, -1, -1), read("labels-idx1", 8).long()


def resnet(seed: int) -> Study:
    """Four clients with Dirichlet(0.5) shards of Fashion-MNIST take 8 steps of 32 a round."""
    clients, steps, batch = 4, 8, 32
    torch.manual_seed(seed)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    images, labels = read_images("train")
    test_images, test_labels = read_images("t10k")
    random = np.random.default_rng(seed)
    shares = random.dirichlet([0.5] * clients, size=10)
    owners = np.array([random.choice(clients, p=shares[label]) for label in labels.tolist()])
    shards = [np.flatnonzero(owners == client) for client in range(clients)]

    def train(client: int, number: int) -> int:
        drawn = np.random.default_rng([seed, client, number]).choice(shards[client], steps * batch)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
        model.train()
        for indexes in torch.from_numpy(drawn).split(batch):
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(images[indexes]), labels[indexes])
            torch.autograd.backward(loss)
            optimizer.step()
        return len(shards[client])

    def accuracy() -> float:
        model.eval()
        with torch.no_grad():
            guesses = torch.cat([model(part).argmax(1) for part in test_images[:5000].split(250)])
        return 100 * float((guesses == test_labels[:5000]).float().mean())

    return Study(model, clients, 20, (8, 20), train, accuracy)


def distilgpt2(seed: int) -> Study:
    """Two clients, with one half of Python's reference manual each, take 4 steps of 256 tokens."""
    clients, steps, batch, length = 2, 4, 2, 128
    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name)
    model.eval()  # No dropout, so runs can be compared.
    lines = dict.fromkeys(" ".join(line.split()) for line in "\n".join(topics.values()).split("\n"))
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(name)(" ".join(lines), verbose=False).input_ids
    )
    passages = tokens[: len(tokens) // length * length].view(-1, length)
    is_held_out = torch.arange(len(passages)) % (len(passages) // 16) == 0
    shards = passages[~is_held_out].chunk(clients)

    def train(client: int, number: int) -> int:
        order = np.random.default_rng([seed, client]).permutation(len(shards[client]))
        drawn = np.resize(order, (number, steps * batch))[-1]
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
        for part in shards[client][torch.from_numpy(drawn)].split(batch):
            optimizer.zero_grad()
            model(part, labels=part).loss.backward()
            optimizer.step()
        return steps * batch

    def perplexity() -> float:
        with torch.no_grad():
            losses = [model(part, labels=part).loss for part in passages[is_held_out].split(1)]
        return float(torch.stack(losses).mean().exp())

    return Study(model, clients, 6, (6,), train, perplexity)


STUDIES = {"resnet": resnet, "distilgpt2": distilgpt2}
