"""The task of spirals.py, as an ordinary script for `torchrun`."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from spirals import network, spirals

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for _ in range(200):
    points, labels = spirals(64 // dist.get_world_size())
    loss = torch.nn.functional.cross_entropy(model(points), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: loss {loss.item():.3f}")
dist.destroy_process_group()
