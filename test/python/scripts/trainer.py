"""Transformers' Trainer with evaluation, a checkpoint and a resume; then generate and save."""

import torch
import transformers as hf

hf.set_seed(0)
config = hf.LlamaConfig(
    vocab_size=37, hidden_size=16, intermediate_size=24, num_hidden_layers=1,
    num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, pad_token_id=0,
)  # fmt: skip
rows = torch.randint(3, 37, (24, 6))
rows[::3, 4:] = 0
data = [
    {"input_ids": row, "attention_mask": row != 0, "labels": row.masked_fill(row == 0, -100)}
    for row in rows
]


def train(resume):
    settings = hf.TrainingArguments(
        "run", per_device_train_batch_size=3, gradient_accumulation_steps=2, learning_rate=0.02,
        max_steps=4, save_steps=2, logging_steps=1, gradient_checkpointing=True, report_to=[],
        disable_tqdm=True, adam_epsilon=1e-5,
    )  # fmt: skip
    trainer = hf.Trainer(hf.LlamaForCausalLM(config), settings, train_dataset=data)
    trainer.remove_callback(hf.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume)
    for entry in trainer.state.log_history[:-1]:
        print(f"step {entry['step']} loss {entry['loss']:.4f} norm {entry['grad_norm']:.4f}")
    return trainer


train(resume=None)
trainer = train(resume="run/checkpoint-2")
predicted = trainer.predict(data[:8])
print(f"{predicted.metrics['test_loss']:.5f} {abs(predicted.predictions).mean():.5f}")
trainer.save_model("tuned")
model = hf.LlamaForCausalLM.from_pretrained("tuned")
print(model.lm_head.weight is model.model.embed_tokens.weight)
print(model.generate(rows[1:3, :3], max_new_tokens=3, do_sample=True, top_k=5).tolist())
