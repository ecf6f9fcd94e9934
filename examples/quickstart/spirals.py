"""An ordinary PyTorch script, which knows nothing of acc. It learns to tell three spirals apart."""

import torch
from torch import nn


def spirals(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels, radius = torch.randint(3, (rows,)), torch.rand(rows)
    angle = 5 * radius + labels * 2 * torch.pi / 3
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels


def network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(2, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 3)
    )


def main() -> None:
    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step in range(1, 201):
        points, labels = spirals(64)
        loss = nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    points, labels = spirals(1000)
    print(f"accuracy {(model(points).argmax(1) == labels).float().mean().item():.1%}")


if __name__ == "__main__":
    main()
