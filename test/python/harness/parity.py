"""Trains a model in acc and in PyTorch on one device, and compares the runs."""

import copy
import dataclasses
import json
import math
import statistics

import pytest
import torch

# SGD is the default, because Adam hides a wrongly scaled gradient.
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    "adam": (torch.optim.Adam, {"lr": 1e-3, "eps": 1e-5, "weight_decay": 0.1}),
    "adamw": (torch.optim.AdamW, {"lr": 1e-3, "eps": 1e-5, "weight_decay": 0.1}),
}


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """Relative errors. `update` is that of all tensors' changes together."""

    loss: float
    grad_norm: float
    update: float
    each_update: float


TOLERANCES = {
    "no": Tolerance(2e-5, 2e-4, 2e-3, 2e-3),
    "fp16": Tolerance(1e-3, 5e-3, 0.05, 0.1),
    "bf16": Tolerance(2e-3, 2e-2, 0.15, 0.3),
    "fp8": Tolerance(2e-2, 0.15, 0.5, 1.0),
}


def train_in_pytorch(subject, optimizer_name, batch_size):
    """Returns the losses, the gradient norms, and the trained state."""
    model = copy.deepcopy(subject.model)
    kind, settings = OPTIMIZERS[optimizer_name]
    optimizer = kind([p for p in model.parameters() if p.requires_grad], **settings)
    losses, norms = [], []
    for columns in zip(*(c.split(batch_size) for c in subject.data.values()), strict=True):
        loss = subject.loss(model, dict(zip(subject.data, columns, strict=True)))
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
    return losses, norms, model.state_dict()


def update_errors(before, wanted, got):
    """The relative error of each tensor's change, and of all the changes together."""
    aliases = {}  # A tied tensor may come back under any of its names.
    for name, tensor in wanted.items():
        if tensor.is_floating_point():
            aliases.setdefault(tensor.data_ptr(), []).append(name)

    changes, errors = {}, {}
    for names in aliases.values():
        name, saved = names[0], [got[alias] for alias in names if alias in got]
        changes[name] = (wanted[name] - before[name]).norm().item()
        if not saved and not changes[name]:
            continue  # ONNX files leave out unused parameters.
        assert saved, f"model.safetensors lacks {name}"
        for tensor in saved:
            assert tensor.shape == wanted[name].shape, name
            assert tensor.isfinite().all(), name
        errors[name] = max((tensor - wanted[name]).norm().item() for tensor in saved)

    # Some gradients are zero but for rounding, such as that of a key's bias.
    floor = 0.01 * statistics.median(change for change in changes.values() if change)
    each = {name: error / max(changes[name], floor) for name, error in errors.items()}
    return each, math.hypot(*errors.values()) / math.hypot(*changes.values())


def assert_agrees(run, before, losses, norms, weights, precision="no"):
    tolerance = TOLERANCES[precision]
    assert run.column("loss") == pytest.approx(losses, rel=tolerance.loss)
    assert run.column("grad_norm") == pytest.approx(norms, rel=tolerance.grad_norm)
    whole = assert_same_updates(before, weights, run.weights, precision)
    assert precision == "no" or whole > 2e-5, f"too exact to have been computed in {precision}"


def assert_same_updates(before, wanted, got, precision="no"):
    tolerance = TOLERANCES[precision]
    each, whole = update_errors(before, wanted, got)
    assert {name: error for name, error in each.items() if error > tolerance.each_update} == {}
    assert whole <= tolerance.update
    return whole


def assert_same_run(run, reference, before):
    """Two runs of acc agree up to fp32's rounding."""
    losses, norms = reference.column("loss"), reference.column("grad_norm")
    assert_agrees(run, before, losses, norms, reference.weights)


def launch_epoch(acc, program, data, optimizer="sgd", **flags):
    """The run that `train_in_pytorch` mirrors."""
    settings = OPTIMIZERS[optimizer][1]
    return acc.launch(program, data, no_shuffle=True, clip_grad_norm=1, **settings, **flags)


def assert_matches_pytorch(acc, subject, optimizer="sgd", batch_size=8, **flags):
    """`flags` go to acc-compile. Returns acc's run."""
    plan_path = acc.new_path("plan", ".json")
    program = acc.compile(
        subject.path, optimizer=optimizer, batch_size=batch_size, explain_json=plan_path, **flags
    )
    plan = json.loads(plan_path.read_text())
    for name in {"devices", "strategy", "grad_accum", "mixed_precision"} & flags.keys():
        assert flags[name] in (plan[name], "auto")
    assert (plan["traffic_bytes"] > 0) == (plan["devices"] > 1)

    no_skips = {"loss_scale": 1024} if plan["mixed_precision"] == "fp16" else {}
    run = launch_epoch(acc, program, subject.data, optimizer, **no_skips)
    wanted = train_in_pytorch(subject, optimizer, batch_size)
    assert_agrees(run, subject.model.state_dict(), *wanted, plan["mixed_precision"])
    return run
