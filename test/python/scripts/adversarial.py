"""A GAN with a gradient penalty and spectral norm, and a VAE whose loss has a changing weight."""

import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
data = torch.randn(4, 7, 1, 4, 4).tanh()

generator = nn.Sequential(
    nn.ConvTranspose2d(3, 5, 2, bias=False), nn.BatchNorm2d(5), nn.ReLU(True),
    nn.ConvTranspose2d(5, 1, 2, 2), nn.Tanh(),
)  # fmt: skip
critic = nn.Sequential(
    nn.Flatten(), nn.utils.spectral_norm(nn.Linear(16, 9)), nn.LayerNorm(9),
    nn.LeakyReLU(0.2, True), nn.Linear(9, 1),
)  # fmt: skip
for_generator = torch.optim.Adam(generator.parameters(), 0.01, betas=(0.5, 0.99))
for_critic = torch.optim.SGD(critic.parameters(), 0.02)
for real in data[:3]:
    critic.zero_grad()
    on_real = F.softplus(-critic(real)).mean()
    on_real.backward()
    fake = generator(torch.randn(7, 3, 1, 1))
    mixed = torch.lerp(real, fake.detach(), torch.rand(7, 1, 1, 1)).requires_grad_()
    scores = critic(mixed)
    (slope,) = torch.autograd.grad(scores, mixed, torch.ones_like(scores), create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).pow(2).mean()
    (F.softplus(critic(fake.detach())).mean() + penalty).backward()
    for_critic.step()
    for weight in critic[-1].parameters():
        weight.data.clamp_(-0.25, 0.25)

    generator.zero_grad()
    fooled = F.softplus(-critic(fake)).mean()
    fooled.backward()
    for_generator.step()
    print(f"critic {on_real:.5f} penalty {penalty:.5f} generator {fooled:.5f}")
print(f"{generator[1].running_var.sum():.5f} after {generator[1].num_batches_tracked} batches")


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(16, 6), nn.Linear(3, 16)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        mean, spread = self.encode(x.flatten(1)).chunk(2, dim=1)
        self.divergence = -0.5 * (1 + spread - mean**2 - spread.exp()).sum()
        return self.decode(mean + torch.randn_like(mean) * (spread / 2).exp()).view_as(x)


model = Autoencoder()
optimizer = torch.optim.RMSprop(model.parameters(), 0.01, momentum=0.5, centered=True)
for x in data:
    loss = F.mse_loss(model.forward(x), x, reduction="sum") + model.calls / 10 * model.divergence
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()
    print(f"call {model.calls} loss {loss.item():.5f} divergence {model.divergence.item():.5f}")
