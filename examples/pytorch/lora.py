"""Sites fine-tune distilgpt2 with LoRA, each on a text file of its own.

Usage: lora.py FOLDER TEXT_FILE...

Each site fetches the frozen base once; after that a round moves only the adapter. FOLDER gets the
job, and `fedpress export FOLDER/simulation.toml --trainable -o FILE` writes the adapter alone.
"""

import sys
from pathlib import Path

import peft
import torch
import transformers

import fedpress
import fedpress.torch

BASE = "distilbert/distilgpt2"
CONTEXT = 64

loaded: dict[str, torch.nn.Module] = {}  # Each worker fills its own, and keeps it between tasks.


def network() -> torch.nn.Module:
    lora = peft.LoraConfig(r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(BASE), lora)


def passages(path: Path) -> torch.Tensor:
    text = path.read_text(encoding="utf-8-sig")
    tokens = transformers.AutoTokenizer.from_pretrained(BASE)(text, verbose=False)["input_ids"]
    if len(tokens) < CONTEXT:
        sys.exit(f"{path} has {len(tokens)} tokens, and a passage needs {CONTEXT}")
    return torch.tensor(tokens).unfold(0, CONTEXT, CONTEXT)


def train(task: fedpress.Task, index: int) -> None:
    if BASE not in loaded:
        loaded[BASE] = network()
    model, data = loaded[BASE], texts[index]
    fedpress.torch.load(task, model)
    adapter = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(adapter, task.config["learning_rate"])
    for _ in range(task.config["steps"]):
        batch = data[torch.randint(len(data), (2,))]
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    with torch.no_grad():
        loss = model(data[:4], labels=data[:4]).loss
    task.submit(model.state_dict(), examples=len(data), metrics={"loss": loss})


if len(sys.argv) < 3:
    sys.exit(__doc__)
folder = Path(sys.argv[1])
texts = [passages(Path(name)) for name in sys.argv[2:]]
first = folder / "first.safetensors"
if not first.exists():
    folder.mkdir(parents=True, exist_ok=True)
    fedpress.torch.save(network(), first)
config = {"learning_rate": 2e-3, "steps": 4}
result = fedpress.simulate(
    first, train=train, clients=len(texts), rounds=3, config=config, folder=folder
)
for entry in result.history:
    print(
        f"round {entry['round']}: loss {entry['metrics']['loss']:.3f}, "
        f"{entry['bytes_down'] / 1e6:.2f} MB down, {entry['bytes_up'] / 1e6:.2f} MB up"
    )
