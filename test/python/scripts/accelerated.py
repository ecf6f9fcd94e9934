"""A script for Accelerate: LoRA on a classifier, accumulation, metrics, and a saved state."""

import peft
import torch
import transformers as hf
from accelerate import Accelerator
from torch.utils.data import DataLoader

hf.set_seed(0)
accelerator = Accelerator(gradient_accumulation_steps=2)
config = hf.BertConfig(
    vocab_size=23, hidden_size=8, intermediate_size=12, num_hidden_layers=1, num_attention_heads=2,
    hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.5,
)  # fmt: skip
adapters = peft.LoraConfig(r=2, task_type="SEQ_CLS")
model = peft.get_peft_model(hf.BertForSequenceClassification(config), adapters)
frozen = {name: x.clone() for name, x in model.named_parameters() if not x.requires_grad}
rows = [{"input_ids": ids, "labels": ids[0] % 2} for ids in torch.randint(23, (18, 5))]
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=10)
model, optimizer, loader, schedule = accelerator.prepare(
    model, optimizer, DataLoader(rows, 5), schedule
)


def epoch():
    for batch in loader:
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        accelerator.print(f"loss {loss.item():.5f}")


epoch()
accelerator.save_state("state")
epoch()
accelerator.load_state("state")
epoch()
with torch.no_grad():
    chosen = [accelerator.gather_for_metrics(model(**x).logits.argmax(-1)) for x in loader]
print(accelerator.num_processes, torch.cat(chosen).tolist())
print(all(torch.equal(x, model.get_parameter(name)) for name, x in frozen.items()))
