#!/usr/bin/env python3
"""Time one training step of a workload in PyTorch, and print a line of JSON.

A step is forward, backward, clipping to norm 1, and fused AdamW. The modes:
  accelerate  eager, through Accelerate
  compile     torch.compile
  graphs      torch.compile with CUDA graphs
  tuned       `graphs`, on a language model edited for speed by hand
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import accelerate
import torch
import transformers as hf
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from toolchain import Batch, report
from workloads import WORKLOADS, Workload

MODES = ("accelerate", "compile", "graphs", "tuned")


def hand_tune(model: Any) -> None:
    """The edits an expert makes: a padded vocabulary, and causal attention with no mask tensor."""
    hf.AttentionInterface.register("maskless", sdpa_attention_forward)
    model.config._attn_implementation = "maskless"
    vocabulary = model.config.vocab_size
    model.resize_token_embeddings(vocabulary, pad_to_multiple_of=128, mean_resizing=False)


def make_step(workload: Workload, mode: str) -> Callable[[], None]:
    with torch.device(workload.device):
        model, batch = workload.build()
        if mode == "tuned":
            hand_tune(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def eager_loss(inputs: Batch) -> Any:
        with workload.autocast():
            return model(**inputs)["loss"]

    loss_of: Callable[[Batch], Any] = eager_loss
    backward: Callable[[torch.Tensor], None] = torch.Tensor.backward
    if mode == "accelerate":
        precision = "bf16" if workload.on_gpu else "no"
        accelerator = accelerate.Accelerator(
            cpu=workload.device == "cpu", mixed_precision=precision
        )
        model, optimizer = accelerator.prepare(model, optimizer)
        backward = accelerator.backward
    else:
        loss_of = torch.compile(eager_loss, mode=None if mode == "compile" else "reduce-overhead")

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        backward(loss_of(batch))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def modes_for(workload: Workload) -> list[str]:
    usable = {"graphs": workload.on_gpu, "tuned": workload.can_be_tuned}
    return [mode for mode in MODES if usable.get(mode, True)]


def measure(workload: Workload, step: Callable[[], None]) -> dict[str, float]:
    def seconds_per_step(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if workload.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    result = {"first_step_s": round(seconds_per_step(1), 1)}
    group = 5 if workload.on_gpu else 1  # A GPU is fastest when the host may run ahead of it.
    seconds_per_step(group)
    result["step_ms"] = round(1e3 * statistics.median(seconds_per_step(group) for _ in range(5)), 2)
    if workload.device == "cuda":
        result["allocated_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode", choices=MODES)
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    torch.backends.cudnn.benchmark = True
    figures = measure(workload, make_step(workload, args.mode))
    report(workload=args.workload, mode=args.mode, **figures)


if __name__ == "__main__":
    main()
