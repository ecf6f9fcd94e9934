"""For the Trainer on several processes, with rows that have different counts of labels."""

import os
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, Trainer, TrainingArguments

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes))
tokens = torch.randint(20, (30, 6))
labels = tokens.masked_fill(torch.arange(6) > torch.randint(2, 6, (30, 1)), -100)
rows = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, per_device_eval_batch_size=2, optim="sgd",
    gradient_accumulation_steps=2, num_train_epochs=2, learning_rate=0.5, logging_steps=1,
    save_strategy="no", use_cpu=True, disable_tqdm=True,
)  # fmt: skip
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.remove_callback(PrinterCallback)
trainer.train()
scores = trainer.predict(rows[:7]).predictions
if trainer.is_world_process_zero():
    print(arguments.world_size, trainer.accelerator.num_processes, trainer.state.global_step)
    for line in trainer.state.log_history[:-1]:
        print(*(f"{line[x]:.4f}" for x in ("loss", "grad_norm", "learning_rate", "epoch")))
    print(scores.shape, f"{scores.std():.4f}")


class Summing(Trainer):
    def compute_loss(self, model, inputs, **_):
        return model(input_ids=inputs["input_ids"]).logits.square().mean((1, 2)).sum()


def summed(outputs, labels, num_items_in_batch):
    """The Trainer multiplies this one by its processes."""
    return outputs.logits.square().mean((1, 2)).sum()


arguments.max_steps = 1
for kind, options in ((Summing, {}), (Trainer, {"compute_loss_func": summed})):
    trainer = kind(model, arguments, train_dataset=rows, **options)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    if trainer.is_world_process_zero():
        print(*(f"{trainer.state.log_history[0][x]:.4f}" for x in ("loss", "grad_norm")))
trainer.accelerator.wait_for_everyone()
sys.stdout.flush()
os._exit(0)  # Gloo's threads sometimes abort an ordinary exit.
