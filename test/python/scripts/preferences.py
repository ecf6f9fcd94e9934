"""TRL's trainers: supervised fine-tuning, and then DPO against a frozen copy."""

import copy

import datasets
import tokenizers
import transformers as hf
import trl

datasets.disable_progress_bars()
hf.set_seed(0)
words = ["<pad>", "<end>", *"abcdefghij"]
table = tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<pad>")
splitter = tokenizers.Tokenizer(table)
splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = hf.PreTrainedTokenizerFast(
    tokenizer_object=splitter, pad_token="<pad>", eos_token="<end>"
)
config = hf.GPT2Config(
    vocab_size=len(words), n_embd=8, n_layer=1, n_head=2, n_positions=16, bos_token_id=1,
    eos_token_id=1, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0,
)  # fmt: skip
model = hf.GPT2LMHeadModel(config)
common = {
    "per_device_train_batch_size": 4, "learning_rate": 0.02, "num_train_epochs": 3, "bf16": False,
    "logging_steps": 1, "report_to": [], "disable_tqdm": True, "save_strategy": "no",
    "adam_epsilon": 1e-5,
}  # fmt: skip


def train(trainer, *metrics):
    trainer.remove_callback(hf.PrinterCallback)
    trainer.train()
    for entry in trainer.state.log_history[:-1]:
        print(*(f"{name} {entry[name]:.4f}" for name in ("loss", "grad_norm", *metrics)))


texts = datasets.Dataset.from_dict({"text": ["a b c d", "e f g", "h i j a b", "c c"]})
settings = trl.SFTConfig("sft", **common)
train(trl.SFTTrainer(model, settings, train_dataset=texts, processing_class=tokenizer), "entropy")

pairs = datasets.Dataset.from_dict({
    "prompt": ["a b", "e", "h i", "c"],
    "chosen": [" c d", " f g", " j", " c"],
    "rejected": [" j", " a a a", " b c", " d e"],
})  # fmt: skip
settings = trl.DPOConfig("dpo", **common)
reference = copy.deepcopy(model)
trainer = trl.DPOTrainer(
    model, reference, settings, train_dataset=pairs, processing_class=tokenizer
)
train(trainer, "rewards/margins")
