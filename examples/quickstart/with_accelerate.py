"""The task of spirals.py, as an ordinary script for `accelerate launch`."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

from spirals import network, spirals

accelerator = Accelerator()
torch.manual_seed(0)
model = network()
model, optimizer, batches = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), lr=1e-2),
    DataLoader(TensorDataset(*spirals(3200)), batch_size=32),
)
for points, labels in batches:
    accelerator.backward(torch.nn.functional.cross_entropy(model(points), labels))
    optimizer.step()
    optimizer.zero_grad()
accelerator.print(f"{len(batches)} steps on {accelerator.num_processes} processes")
