"""Small versions of the models that people train, with seeded data."""

import torch
import transformers as hf
from torch import nn

from harness.subjects import export

VOCABULARY, WIDTH, LENGTH, CLASSES = 251, 64, 32, 10  # 251 is prime: no mesh divides it.
ROWS = 29  # In batches of 8, the last step is short.
MODELS = ("mlp", "gpt2", "llama", "bert")

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "max_position_embeddings": 64,
}


class Classify(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, labels):
        return nn.functional.cross_entropy(self.net(x), labels)


class Text(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, input_ids, attention_mask, labels):
        return self.net(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss


def padded_text(length=LENGTH):
    """Rows of very different lengths, so that a mean of per-device means is visibly wrong."""
    ids = torch.randint(3, VOCABULARY, (ROWS, length))
    mask = (torch.arange(length) < torch.randint(3, length + 1, (ROWS, 1))).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def causal_lm(family, **extra):
    config = hf.AutoConfig.for_model(
        family, **SIZES | extra, bos_token_id=1, eos_token_id=2, use_cache=False
    )
    return Text(hf.AutoModelForCausalLM.from_config(config)), padded_text()


def mlp():
    net = nn.Sequential(
        nn.Linear(20, WIDTH), nn.LayerNorm(WIDTH), nn.GELU(), nn.Linear(WIDTH, CLASSES)
    )
    return Classify(net), {"x": torch.randn(ROWS, 20), "labels": torch.randint(CLASSES, (ROWS,))}


def gpt2(dropout=0.0):
    return causal_lm("gpt2", resid_pdrop=dropout, embd_pdrop=dropout, attn_pdrop=dropout)


def llama():
    return causal_lm("llama", num_key_value_heads=2)


def bert():
    config = hf.BertConfig(
        **SIZES, num_labels=CLASSES, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    data = padded_text() | {"labels": torch.randint(CLASSES, (ROWS,))}
    return Text(hf.BertForSequenceClassification(config)), data


MAKERS = {
    "mlp": mlp,
    "gpt2": gpt2,
    "llama": llama,
    "bert": bert,
    "gpt2-dropout": lambda: gpt2(dropout=0.1),
}


def build(name):
    """Parameters get noise, as in a pretrained model: no two are equal, and none is zero."""
    torch.manual_seed(0)
    model, data = MAKERS[name]()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return model, data


def export_model(name, folder):
    return export(*build(name), folder)
