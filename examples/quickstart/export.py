"""Writes the network of spirals.py as model.pt2, and its data as train.npz and test.npz."""

import numpy as np
import torch

from spirals import network, spirals

torch.manual_seed(0)
any_batch = ({0: torch.export.Dim.DYNAMIC},)
exported = torch.export.export(network(), (spirals(8)[0],), dynamic_shapes=any_batch)
torch.export.save(exported, "model.pt2")
for name, rows in (("train", 4096), ("test", 1000)):
    points, labels = spirals(rows)
    np.savez(f"{name}.npz", input=points.numpy(), labels=labels.numpy())
