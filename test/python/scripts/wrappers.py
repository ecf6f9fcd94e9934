"""For torchrun: the wrappers, the collectives and a distributed checkpoint."""

import copy
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
print([os.environ[x] for x in ("RANK", "LOCAL_RANK", "WORLD_SIZE")], dist.get_backend())
torch.manual_seed(0)
data = torch.randn(16, 4)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))


def layers():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))


def train(model, optimizer):
    for x in loader:
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total, parts, whole = loss.detach().clone(), [torch.zeros(())], torch.zeros(1)
        dist.all_reduce(total, async_op=True).wait()
        dist.all_gather(parts, loss.detach())
        dist.all_gather_into_tensor(whole, total.view(1))
        dist.broadcast(total, 0)
        dist.reduce(total, 0)
        print(*(f"{x.item():.5f}" for x in (total, parts[0], whole)))


model = DistributedDataParallel(layers())
with model.no_sync():
    model(data).sum().backward()
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
train(model, optimizer)
optimizer.consolidate_state_dict()
print(list(model.state_dict()), list(optimizer.state_dict()["state"]))


def sharded():
    with torch.device("meta"):
        model = layers()
    for part in (model[0], model):
        fully_shard(part, mesh=mesh["shard"])
    for parameter in model.to_empty(device="cpu").parameters():
        nn.init.constant_(parameter, 0.2)
    return model, torch.optim.AdamW(model.parameters(), 0.1)


mesh = init_device_mesh("cpu", (1, 1), mesh_dim_names=("replicate", "shard"))
model, optimizer = sharded()
model.set_requires_gradient_sync(True)
train(model, optimizer)
print(isinstance(model, FSDPModule), model[0].weight.placements)
print(f"{model.state_dict()['0.weight'].full_tensor().sum():.5f}")
dcp.async_save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id="saved").result()
model, optimizer = sharded()
dcp.load(state := dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id="saved")
set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
train(model, optimizer)

options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
whole, moments = copy.deepcopy(get_state_dict(model, optimizer, options=options))
model, optimizer = sharded()
set_state_dict(model, optimizer, model_state_dict=whole, optim_state_dict=moments, options=options)
train(model, optimizer)

names = [None]
dist.all_gather_object(names, "only", group=dist.new_group([0]))
dist.barrier()
print(names)
dist.destroy_process_group()
sys.stdout.flush()
os._exit(0)  # Gloo's threads sometimes abort an ordinary exit.
