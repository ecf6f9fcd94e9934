"""Ops stay off PyTorch's tape in a plain loop, and nothing that a script does can tell."""

import inspect
import warnings

import pytest
import torch
from torch import nn

import acc as package
from acc.script.autograd import tape
from acc.script.session import SESSION
from harness.random_programs import Doubling
from harness.script_sessions import Trainee, assert_same, error_of, seeded_outcome

CASES = {}
doubling = Doubling.apply  # Bound before acc is enabled.


def case(function):
    CASES[function.__name__] = function
    return function


def model_and_data():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)), torch.randn(8, 4)


def gradients(model):
    return [x.grad for x in model.parameters()]


class Residual(nn.Linear):
    def forward(self, x):
        y = super().forward(x).relu_() * 2
        y += x @ self.weight.t()
        first, second = y.view(8, 2, 3).chunk(2, 1)
        return torch.cat([second, first], 1)[..., :3].flatten(1)


@pytest.mark.parametrize("reads_early", [False, True])
def test_a_plain_loop_makes_no_node(enable, monkeypatch, reads_early):
    def program():
        trainee = Trainee(Residual(6, 6))
        losses = [torch.tensor(trainee.step(reads_early=reads_early)) for _ in range(3)]
        for _ in range(2):
            losses.append((loss := trainee.loss()).detach())
            loss.backward()
        return losses, gradients(trainee.model)

    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    with monkeypatch.context() as patch:
        patch.delattr(tape, "_maker_of_nodes")
        assert_same(seeded_outcome(program), wanted)


def test_every_attribute_is_as_on_the_tape(enable):
    """Also finds one that a new release of PyTorch adds."""

    def shown(name, catches_up):
        view = model(x).t()
        if catches_up:
            SESSION.deferred.catch_up()
        try:
            value = getattr(view, name)
            value = value() if name in ("_is_view", "_is_zerotensor") else value
        except (RuntimeError, AttributeError, TypeError) as error:
            return type(error)
        return value if isinstance(value, bool | int | str) else type(value).__name__

    enable(2)
    model, x = model_and_data()
    members = vars(torch._C.TensorBase).items()
    names = [name for name, member in members if inspect.isgetsetdescriptor(member)]
    with warnings.catch_warnings(action="ignore"):
        for name in {*names, "_is_view"} - {"_cdata"}:
            assert shown(name, False) == shown(name, True), name


def test_an_autograd_function_in_cpp_is_refused(enable):
    enable(2)
    model, x = model_and_data()
    y = model(x)
    # So it is within such a function: no override is asked, and the forward mode is off.
    with (
        torch._C.DisableTorchFunction(),
        torch.autograd.forward_ad._set_fwd_grad_enabled(False),
        pytest.raises(package.CaptureError, match="past PyTorch's dispatcher"),
    ):
        y.exp()


def test_dead_ops_are_forgotten(enable):
    enable(2)
    model, x = model_and_data()
    kept = []
    for _ in range(50):
        kept.append(model(x).sum().detach())
        kept[-1].item()
    assert len(SESSION.deferred.ops) < 20


@case
def calls_past_the_overrides():
    model, x = model_and_data()
    y = model(x)[:, :2]
    with torch._C.DisableTorchFunction():
        y = torch.cat([y.t().t() * model[2].bias, y])
    doubling(model(x)).mul(y[:8]).sum().backward()
    return gradients(model)


@case
def operands_of_scripts_and_transforms():
    def shifted(x, bias):
        return (x + bias).t().tanh()

    model, x = model_and_data()
    scripted = torch.jit.script(shifted) if hasattr(torch.jit, "script") else shifted
    with torch.jit.optimized_execution(False):
        loss = scripted(model(x), model[2].bias).sum()
    outside = model(x)
    loss = loss + torch.func.vmap(lambda row: row * outside.sin())(x[:, :2]).sum()
    outside = model(x)
    loss = loss + torch.func.grad(lambda y: (y * outside).sin().sum())(model(x)).sum()
    loss.backward()
    return gradients(model)


@case
def a_hook_that_comes_late():
    model, x = model_and_data()
    hidden = model[0](x)
    loss = model[1:](hidden).sum()
    loss.item()
    with torch.no_grad(), torch.autograd.graph.saved_tensors_hooks(torch.sign, torch.sign):
        hidden.register_hook(torch.neg)
    loss.backward()
    return gradients(model)


@case
def hooks_on_accumulators_and_leaves():
    (model, x), order = model_and_data(), []
    model(x)
    accumulator = torch.autograd.graph.get_gradient_edge(model[0].weight).node
    accumulator.register_prehook(lambda given: (given[0] * 2,))
    model(x).sum().backward()
    loss = model(x).sum()
    for index in (0, 2):
        model[index].weight.register_hook(lambda _, index=index: order.append(index))
    loss.backward()
    return order, gradients(model)


@case
def leaves_that_change_after_the_forward_pass():
    model, x = model_and_data()
    loss = model(x).square().sum()
    model[0].requires_grad_(False)
    loss.backward()
    loss = model(x).square().sum()
    model[0].requires_grad_(True)
    model[2].weight.data.mul_(2)
    loss.backward()
    return gradients(model)


@case
def operands_that_change_after_the_forward_pass():
    model, x = model_and_data()

    def backward_after(change):
        hidden = model[0](inputs := x.clone())
        alias = hidden.detach()
        loss = hidden.sin().sum()
        del hidden
        change(inputs, alias)
        loss.backward()

    changes = [lambda x, _: x.mul_(2), lambda _, y: y.mul_(2), lambda _, y: y.data.mul_(2)]
    errors = [error_of(lambda change=change: backward_after(change)) for change in changes]
    return errors, model[0].weight.grad


@case
def what_is_left_after_a_backward_pass():
    model, x = model_and_data()
    hidden = model[:2](x)
    first, second = hidden.chunk(2)
    other = (model[2](second) + 1).sum()
    (loss := first.square().sum()).backward()
    (slope,) = torch.autograd.grad(other, model[2].weight)
    names = [y.grad_fn.name() for y in (hidden, loss)]
    errors = [error_of(lambda y=y: y.sum().backward()) for y in (loss, hidden, first, second)]
    return slope, names, errors, second._base is hidden, gradients(model)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", CASES)
def test_as_in_pytorch(enable, name):
    wanted = seeded_outcome(CASES[name])
    enable(2, "fsdp")
    assert_same(seeded_outcome(CASES[name]), wanted)
