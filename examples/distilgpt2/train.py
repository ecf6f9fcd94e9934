#!/usr/bin/env python3
"""Fine-tune the pretrained DistilGPT-2. It is plain PyTorch, and knows nothing of acc."""

import argparse
import time
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--lengths", type=int, nargs="+", default=[128], help="taken in turn")
parser.add_argument("--save", metavar="DIR")
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokens = AutoTokenizer.from_pretrained(args.model)(
    "\n".join(topics.values()), verbose=False
).input_ids
# Without dropout, every way of running it prints the same losses.
model = AutoModelForCausalLM.from_pretrained(
    args.model, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0
)
model.to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

position = 0
for step in range(args.steps):
    start = time.perf_counter()
    count = args.batch_size * args.lengths[step % len(args.lengths)]
    batch = torch.tensor(tokens[position : position + count]).view(args.batch_size, -1).to(device)
    position = (position + count) % (len(tokens) - args.batch_size * max(args.lengths))

    outputs = model(input_ids=batch, labels=batch)
    outputs.loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

    loss = outputs.loss.item()
    print(f"step {step + 1} loss {loss:.4f} in {1000 * (time.perf_counter() - start):.0f} ms")

if args.save:
    model.save_pretrained(args.save)
