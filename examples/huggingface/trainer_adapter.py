"""Sites tune a LoRA adapter for distilgpt2 with Hugging Face's Trainer, each on its own text.

Usage: trainer_adapter.py FOLDER TEXT_FILE...

Every site has the base, so the job's model is the adapter alone. FOLDER gets the trained one, for
`peft.PeftModel.from_pretrained(base, FOLDER)`.
"""

import random
import sys
import tempfile
from pathlib import Path

import peft
import transformers

import fedpress
import fedpress.torch

BASE = "distilbert/distilgpt2"
CONTEXT = 32

loaded: dict[str, peft.PeftModel] = {}  # Each worker fills its own, and keeps it between tasks.


def network() -> peft.PeftModel:
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True
    )
    return peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(BASE), lora)


def passages(path: Path) -> list[dict[str, list[int]]]:
    text = path.read_text(encoding="utf-8-sig")
    tokens = transformers.AutoTokenizer.from_pretrained(BASE)(text, verbose=False)["input_ids"]
    if len(tokens) < CONTEXT:
        sys.exit(f"{path} has {len(tokens)} tokens, and a passage needs {CONTEXT}")
    pieces = [tokens[end - CONTEXT : end] for end in range(CONTEXT, len(tokens) + 1, CONTEXT)]
    return [{"input_ids": piece, "labels": piece} for piece in pieces]


def train(task: fedpress.Task, index: int) -> None:
    if BASE not in loaded:
        loaded[BASE] = network()
    model = loaded[BASE]
    fedpress.torch.load(task, model)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            max_steps=task.config["steps"],
            learning_rate=task.config["learning_rate"],
            lr_scheduler_type="constant",  # A schedule would begin again in every round.
            seed=random.randrange(2**32),  # The default would give every round the same batches.
            per_device_train_batch_size=2,
            dataloader_pin_memory=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=texts[index])
        trainer.remove_callback(transformers.PrinterCallback)
        loss = trainer.train().training_loss
    task.submit(model.state_dict(), examples=len(texts[index]), metrics={"loss": loss})


if len(sys.argv) < 3:
    sys.exit(__doc__)
texts = [passages(Path(name)) for name in sys.argv[2:]]
adapter = Path(sys.argv[1], "adapter_model.safetensors")
network().save_pretrained(adapter.parent)  # The first model, and the configuration beside it.
result = fedpress.simulate(
    adapter, train=train, clients=len(texts), rounds=3, config={"learning_rate": 2e-3, "steps": 4}
)
fedpress.save(result.weights, adapter)
for entry in result.history:
    print(
        f"round {entry['round']}: loss {entry['metrics']['loss']:.3f}, "
        f"{entry['bytes_down'] / 1e6:.2f} MB down, {entry['bytes_up'] / 1e6:.2f} MB up"
    )
