"""Pretrained language models after one download through a real server. They come from the hub."""

from pydoc_data.topics import topics

import pytest
import torch
from clients import join
from harness import ROOT
from transformers import AutoModelForCausalLM, AutoTokenizer

import fedpress.torch

TEXTS = [(ROOT / "LICENSE").read_text()[3000:], topics["assignment"], topics["exceptions"]]
TOKENS = 256


def losses(model, tokenizer):
    def loss(text):
        ids = tokenizer(" ".join(text.split())[:2000], return_tensors="pt").input_ids[:, :TOKENS]
        return model(ids, labels=ids).loss.item()

    with torch.no_grad():
        return [loss(text) for text in TEXTS]


def download(site, model, job=""):
    """Gives the model the weights that a client gets. Returns the bits a value, and the log."""
    fedpress.torch.save(model, site.folder / "model.safetensors")
    server = site.serve_plainly(None, job)
    with join(server) as client:
        task = client.next_task(timeout=120)
        bits = 8 * task.download_bytes / sum(parameter.numel() for parameter in model.parameters())
        fedpress.torch.load(task, model)
    return bits, server.log()


@pytest.mark.parametrize(
    ("name", "tolerance"), [("distilbert/distilgpt2", 0.01), ("openai-community/gpt2", 0.02)]
)
def test_the_default_download_leaves_the_loss_alone(site, name, tolerance):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    before = losses(model, tokenizer)
    bits, log = download(site, model)
    after = losses(model, tokenizer)
    print(f"{name}: {bits:.2f} bits a value; losses {before} became {after}")
    assert after != before
    assert after == pytest.approx(before, abs=tolerance)
    assert bits <= 9.2
    assert "harms" not in log


def test_plain_quant_gets_a_warning(site):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    _, log = download(site, model, "[compression]\ndownload = ['quant', 'none']")
    assert log.count("the download codec quant harms") == 1
