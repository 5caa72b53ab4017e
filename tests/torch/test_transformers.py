"""Files from the hub, and PEFT's adapters, with those libraries' own loaders as the reference."""

import re

import huggingface_hub
import peft
import pytest
import torch
import transformers
from clients import join

import fedpress
import fedpress.torch

LOSSLESS = "[compression]\ndownload = 'none'\nupload = 'none'\n"


def hub_file(name):
    return huggingface_hub.hf_hub_download(name, "model.safetensors")


def untrained(name, kind):
    return getattr(transformers, kind).from_config(transformers.AutoConfig.from_pretrained(name))


@pytest.mark.filterwarnings("ignore:the module has no use")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
    ],
)
def test_a_hubs_own_file_can_be_the_first_model(site, name, kind):
    reference, own = getattr(transformers, kind).from_pretrained(name), untrained(name, kind)
    site.write_job(hub_file(name), f"clients_per_round = 1\n{LOSSLESS}", "insecure = true")
    with join(site.serve()) as client:
        task = client.next_task()
        fedpress.torch.load(task, own)
        torch.testing.assert_close(own.state_dict(), reference.state_dict(), rtol=0, atol=0)
        own.get_input_embeddings().weight.data *= 2
        assert task.submit(own.state_dict(), examples=1).accepted
    site.model_after(1)
    fedpress.torch.load(site.folder / "export.safetensors", reference)
    torch.testing.assert_close(reference.state_dict(), own.state_dict(), rtol=0, atol=0)


def tiny_bert(kind):
    size = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 2, "vocab_size": 8}
    return getattr(transformers, kind)(transformers.BertConfig(**size, intermediate_size=4))


def add_one(first, module, layers=(), **options):
    """A lossless round that adds 1 to all that the module trains."""

    def run(client, index):
        for task in client:
            fedpress.torch.load(task, module)
            for parameter in module.parameters():
                parameter.data += parameter.requires_grad
            task.submit(module.state_dict(), examples=1)

    settings = {"compression": {"download": "none", "upload": "none"}}
    settings |= {"layer": layers} if layers else {}
    return fedpress.simulate(first, run, clients=1, rounds=1, settings=settings, **options)


def test_a_base_model_takes_old_names_with_a_prefix_and_leaves_the_head_alone(recwarn):
    first, own = tiny_bert("BertForPreTraining"), tiny_bert("BertModel")
    published = {
        re.sub(r"Norm\.weight", "Norm.gamma", re.sub(r"Norm\.bias", "Norm.beta", name)): tensor
        for name, tensor in first.state_dict().items()
    }
    result = add_one(published, own)
    for name, tensor in published.items():
        expected = tensor + name.startswith("bert.")
        torch.testing.assert_close(torch.tensor(result.weights[name]), expected)
    assert str(recwarn.pop(UserWarning).message).endswith('"local" for each of: match = "cls.*"')

    recwarn.clear()
    result = add_one(published, own, [{"match": "cls.*", "role": "local"}])
    fedpress.torch.load(result.weights, first.bert)
    torch.testing.assert_close(first.bert.state_dict(), own.state_dict())
    assert not recwarn


def test_a_head_that_the_job_lacks_is_refused_with_the_cure():
    with pytest.raises(fedpress.Error, match=r"no tensor 'classifier.bias'.*fedpress.torch.save"):
        add_one(tiny_bert("BertModel").state_dict(), tiny_bert("BertForSequenceClassification"))


def base():
    torch.manual_seed(0)
    return tiny_bert("BertForSequenceClassification")


def with_lora(target="query"):
    lora = peft.LoraConfig(r=2, target_modules=[target], task_type="SEQ_CLS")
    return peft.get_peft_model(base(), lora)


def test_an_exported_adapter_loads_into_a_fresh_model_and_from_there_into_peft(site):
    trained, fresh = with_lora(), with_lora()
    fedpress.torch.save(trained, site.folder / "first")
    add_one(site.folder / "first", trained, folder=site.folder)
    site.run("export", "simulation.toml", "--trainable", "-o", "adapter")
    fedpress.torch.load(site.folder / "adapter", fresh)
    fresh.save_pretrained(site.folder / "for-peft")
    by_peft = peft.PeftModel.from_pretrained(base(), site.folder / "for-peft")
    # Without the export's notes, the frozen base is still known for what it is.
    unnoted = with_lora()
    fedpress.torch.load(dict(fedpress.load(site.folder / "adapter")), unnoted)
    for module in (fresh, by_peft, unnoted):
        torch.testing.assert_close(module.state_dict(), trained.state_dict())
    with pytest.raises(fedpress.Error, match="the model has no tensor"):
        fedpress.torch.load(site.folder / "adapter", with_lora("value"))


def test_pefts_own_adapter_file_can_be_the_first_model(tmp_path):
    trained = with_lora()
    trained.save_pretrained(tmp_path)
    result = add_one(tmp_path / "adapter_model.safetensors", trained)
    by_peft = with_lora()
    peft.set_peft_model_state_dict(by_peft, {k: torch.tensor(v) for k, v in result.weights.items()})
    torch.testing.assert_close(by_peft.state_dict(), trained.state_dict())
    assert not torch.equal(by_peft.classifier.weight, base().classifier.weight)
