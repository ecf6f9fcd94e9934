"""For Accelerate on several processes: its loaders, its schedule and what it gathers."""

import os
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

accelerator = Accelerator(cpu=True)
count = accelerator.num_processes
torch.manual_seed(0)
x = torch.randn(45, 4)
data = TensorDataset(x, (x[:, 0] > 0).long(), torch.arange(45))
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_iters=30)
loader = DataLoader(data, batch_size=4, shuffle=True)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)


def say(*values):
    accelerator.print(*(f"{x:.5f}" if isinstance(x, float) else x for x in values))


say(count, len(loader), loader.total_batch_size)
for epoch in range(2):
    for inputs, labels, rows in loader:
        scores = model(inputs)
        loss = F.cross_entropy(scores, labels)
        if epoch:  # A sum over the count of all processes, which undoes their average.
            total = accelerator.gather(torch.tensor(len(labels))).sum().item()
            accelerator.backward(F.cross_entropy(scores, labels, reduction="sum") * count / total)
        else:
            accelerator.backward(loss)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        correct = (scores.argmax(1) == labels).sum()
        say(
            accelerator.gather_for_metrics(rows).tolist(),
            accelerator.gather(loss.detach()).sum().item() / count,
            accelerator.reduce(loss.detach(), "sum").item(),
            accelerator.reduce(loss.detach(), "mean").item(),
            accelerator.reduce(correct, "sum").item(),
            accelerator.gather(correct).sum().item(),
            len(accelerator.gather(correct)),
            len(accelerator.gather_for_metrics(loss.detach().repeat(4))),
            schedule.get_last_lr()[0],
        )

with torch.no_grad(), model.no_sync():
    for inputs, labels, _ in loader:
        total = accelerator.gather(torch.tensor(len(labels))).sum().item()
        share = F.cross_entropy(model.module(inputs), labels, reduction="sum")
        share.item()
        shares = accelerator.gather((share * count / total).repeat(4))
        say(len(shares), shares.mean().item(), accelerator.use_distributed)
say(accelerator.distributed_type, list(model.state_dict()))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(13))


for dataset in (Stream(), range(13)):
    for options in ({}, {"dispatch_batches": True}, {"dispatch_batches": False}):
        for split_batches in (False, True):
            config = DataLoaderConfiguration(split_batches=split_batches, **options)
            batches = Accelerator(cpu=True, dataloader_config=config).prepare(
                DataLoader(dataset, 4)
            )
            say([accelerator.gather(batch).tolist() for batch in batches])

own = DistributedSampler(range(10), count, accelerator.process_index)
say([accelerator.gather(batch).tolist() for batch in DataLoader(range(10), 2, sampler=own)])
with accelerator.split_between_processes(list(range(6))) as share:
    say(accelerator.gather(torch.tensor(share)).tolist())
accelerator.wait_for_everyone()
torch.distributed.barrier()
sys.stdout.flush()
os._exit(0)  # Gloo's threads sometimes abort an ordinary exit.
