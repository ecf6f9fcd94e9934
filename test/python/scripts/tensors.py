"""What scripts do to parameters, gradients and outputs, besides training."""

import copy
import pickle

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
x, labels = torch.randn(4, 9, 5), torch.randint(3, (4, 9))
model = nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 3, bias=False))
early_view, early_row = model[0].weight.data, model[2].weight.detach()[1]
average = copy.deepcopy(model).requires_grad_(False)
temperature = torch.tensor(0.5, requires_grad=True)
optimizer = torch.optim.AdamW([*model.parameters(), temperature], 0.05)

history, seen, total, kept = torch.zeros(4), torch.empty(0, dtype=torch.long), 0, []
for step in range(4):
    scores = model(x[step]) * temperature.exp()
    with torch.no_grad():
        teacher = average(x[step]).softmax(-1)
    loss = F.cross_entropy(scores, labels[step])
    loss += F.kl_div(scores.log_softmax(-1), teacher, reduction="batchmean")
    print(f"before backward {loss.item():.5f}")
    seen = torch.cat([seen, scores.argmax(1)])
    (loss / 2).backward()
    model[2].weight.grad[0] = 0
    print(f"norm {nn.utils.clip_grad_norm_(model.parameters(), 0.1):.5f}")
    if step == 1:
        best = {name: weight.clone() for name, weight in model.state_dict().items()}
        print(f"clipped {model[0].weight.grad.abs().sum():.5f}")
    optimizer.step()
    optimizer.zero_grad()
    for own, other in zip(average.parameters(), model.parameters(), strict=True):
        own.data.mul_(1 - 1 / (step + 2)).add_(other.data, alpha=1 / (step + 2))
    history[step] = loss.detach()
    total += loss
    kept.append(scores)
print(f"{history.sum():.5f} {total:.5f} {kept[0].sum():.5f} {seen.tolist()}")
print(f"{early_view.sum():.5f} {early_row.sum():.5f} {np.mean(average[0].bias.numpy()):.5f}")

print(early_view.requires_grad, early_row.requires_grad)

backup = [weight.data for weight in model.parameters()]
for weight, other in zip(model.parameters(), average.parameters(), strict=True):
    weight.data = other.data
print(f"averaged {model(x[0]).sum():.5f}")
for weight, old in zip(model.parameters(), backup, strict=True):
    weight.data = old
print(f"restored {model(x[0]).sum():.5f}")
model.load_state_dict(best)
print(f"best {pickle.loads(pickle.dumps(model))(x[0]).sum():.5f}")
nn.init.orthogonal_(model[2].weight)
print(model.to("cpu")[0].bias, isinstance(model[0].bias, nn.Parameter), model[0].bias.is_leaf)

print(loss, total, scores[0], model[0](x[0]).relu())
if hasattr(torch.jit, "trace"):
    with torch.no_grad():
        print(f"traced {torch.jit.trace(model, x[0])(x[1]).sum():.5f}")

image = x[1].clone().requires_grad_()
hidden = model[0](image * 2)
hidden.retain_grad()
first, second = model[2](hidden).square().sum(), hidden.mean()
first.backward(retain_graph=True)
second.backward()
print(f"saliency {image.grad.abs().sum():.5f} {hidden.grad.abs().sum():.5f}")

again = hidden.detach().requires_grad_()
joined = model[0].bias + temperature
model.zero_grad()
for factor in (1, 2):
    (again * joined * factor).sum().backward()
    print(f"reused {model[0].bias.grad.sum():.5f} {again.grad.sum():.5f}")

weight = torch.zeros(5, requires_grad=True)
for step in range(4):
    error = (x[step] @ weight - labels[step]).square().mean()
    error.backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
        weight.grad.zero_()
print(f"by hand {error:.5f} {weight.tolist()[0]:.5f}")
