"""GradScaler, torch.compile, checkpointing, workers, and a contrastive loss over two forwards."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 6))
        self.patches, self.norm = nn.Conv2d(2, 6, 2, 2, bias=False), nn.BatchNorm2d(6)
        self.attention, self.head = nn.MultiheadAttention(6, 2, batch_first=True), nn.LazyLinear(4)

    def forward(self, images):
        x = self.norm(self.patches(images)).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], dim=1)
        x = x + checkpoint(lambda x: self.attention(x, x, x)[0], x, use_reentrant=True)
        return F.normalize(checkpoint(self.head, x[:, 0], use_reentrant=False))


torch.manual_seed(0)
model = torch.compile(Encoder(), backend="eager")
loader = DataLoader(torch.randn(18, 2, 4, 4), batch_size=6, shuffle=True, num_workers=1)
model._orig_mod(torch.randn(6, 2, 4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2)
for step, images in enumerate([*loader, *loader]):
    similarity = model(images) @ model(images.flip(-1)).T / 0.5
    loss = F.cross_entropy(similarity, torch.arange(len(images)))
    scaler.scale(loss * (torch.inf if step == 2 else 1.0)).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 2.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    print(f"loss {loss.item():.5f} scale {scaler.get_scale()}")
print(*model.state_dict())
