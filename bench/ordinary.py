#!/usr/bin/env python3
"""Time ordinary scripts under python and under acc-launch, from an empty cache and from a full one.

Imports and building the model are not timed. Compiling and starting the ranks are.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import nn

import toolchain

VOCABULARY = 2000
Workload = tuple[nn.Module, Iterator[torch.Tensor]]
"""A model, and its losses. Each is followed by an update."""


def llama(layers: int, width: int) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    others = {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        "eos_token_id": None,
    }
    config = transformers.AutoConfig.for_model("llama", vocab_size=VOCABULARY, **sizes, **others)
    return transformers.AutoModelForCausalLM.from_config(config)


def padded_text() -> Workload:
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    others = {"num_attention_heads": 4, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.AutoConfig.for_model("bert", vocab_size=VOCABULARY, **sizes, **others)
    model = transformers.AutoModelForSequenceClassification.from_config(config)

    def loss() -> Any:
        lengths = torch.randint(8, int(torch.randint(24, 160, ())), (8,))
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        tokens = torch.randint(1, VOCABULARY, mask.shape) * mask
        return model(tokens, mask.long(), labels=torch.randint(2, (8,))).loss

    return model, (loss() for _ in range(80))


def generation() -> Workload:
    model = llama(4, 512)

    def loss(length: int) -> Any:
        prompts = torch.randint(1, VOCABULARY, (8, length))
        mask = torch.ones_like(prompts)
        tokens = model.generate(prompts, attention_mask=mask, max_new_tokens=64, do_sample=False)
        return model(tokens, labels=tokens).loss

    return model, map(loss, (12, 17, 9, 14))


def many_ops() -> Workload:
    model = llama(16, 32)
    batches = (torch.randint(1, VOCABULARY, (2, 8)) for _ in range(300))
    return model, (model(tokens, labels=tokens).loss for tokens in batches)


def recurrent() -> Workload:
    model = nn.LSTM(64, 128, 2, batch_first=True)
    batches = (torch.randn(16, 300 + 50 * (step % 3), 64) for step in range(60))
    return model, (model(x)[0][:, -1].square().mean() for x in batches)


def agent() -> Workload:
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 4))

    def score() -> Any:
        logits = model(torch.randn(1, 8)).log_softmax(-1)
        return logits[0, logits.argmax().item()]

    lengths = (int(torch.randint(10, 60, ())) for _ in range(150))
    return model, (-torch.stack([score() for _ in range(x)]).mean() for x in lengths)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    x.__name__: x for x in (padded_text, generation, many_ops, recurrent, agent)
}


def train(name: str) -> None:
    torch.manual_seed(0)
    model, losses = WORKLOADS[name]()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    start = time.perf_counter()
    for loss in losses:
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        last = loss.item()
    torch.cpu.synchronize()  # The last loss comes before its update.
    print(json.dumps([time.perf_counter() - start, last]))


def compare(name: str) -> None:
    launch = [toolchain.LAUNCH, "-n", 2, "--strategy", "fsdp"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ACC_CACHE_DIR"] = cache
        plain, cold, warm = (
            json.loads(toolchain.run(*launcher, __file__, "--train", name))
            for launcher in ([sys.executable], launch, launch)
        )
    if not math.isclose(cold[1], plain[1], rel_tol=0.01):
        sys.exit(f"{name} ended with the loss {cold[1]}, and under python with {plain[1]}")
    print(f"{name}: python {plain[0]:.1f} s; acc {cold[0]:.1f} s, and {warm[0]:.1f} s when cached")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--train", choices=WORKLOADS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        return train(args.train)
    for name in [args.only] if args.only else WORKLOADS:
        compare(name)


if __name__ == "__main__":
    main()
