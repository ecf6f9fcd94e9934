"""Print the milliseconds of this thread's time in a step of a GPT-2 too narrow to need any."""

import statistics
import time

import torch
import transformers as hf

config = hf.GPT2Config(vocab_size=16, n_embd=8, n_head=2, bos_token_id=0, eos_token_id=0)
model = hf.GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(16, (2, 8))
times = []
for _ in range(50):
    start = time.thread_time()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    times.append(time.thread_time() - start)
print(1000 * statistics.median(times))
