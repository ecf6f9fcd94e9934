"""The task of spirals.py, with another count of rows in each batch."""

import torch

from spirals import network, spirals

torch.manual_seed(0)
model = network()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for rows in torch.randint(40, 80, (200,)).tolist():
    points, labels = spirals(rows)
    torch.nn.functional.cross_entropy(model(points), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
