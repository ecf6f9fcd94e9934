"""Dead tensors serve again, and methods skip PyTorch's overrides. No script can tell either."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from acc.script.session import SESSION
from harness.script_sessions import assert_same, error_of, seeded_outcome


class Probed(nn.Linear):
    """Shows each hidden tensor to `probe`."""

    def __init__(self, probe):
        super().__init__(4, 4)
        self.probe = probe

    def forward(self, x):
        hidden = super().forward(x) + 1
        self.probe(hidden)
        return (hidden.view(2, 4, 4)[1] * 2).exp().sum()


def train(probe, steps=4):
    model = Probed(probe)
    for _ in range(steps):
        model(torch.randn(8, 4)).backward()
    return model.weight.grad


def test_a_loop_makes_its_tensors_once(enable):
    enable(2)
    handles = set()
    train(lambda x: handles.add(x._cdata), steps=2)
    spares = [x for alike in SESSION.spare_tensors.values() for x in alike]
    assert handles & {x._cdata for x in spares}
    assert not {*map(id, spares)} & {*map(id, gc.get_objects())}


def tags(hidden, seen):
    seen.append(hasattr(hidden, "tag"))
    hidden.tag = hidden  # A cycle, too.


def refers_weakly(hidden, seen):
    seen.append(weakref.getweakrefcount(hidden))
    refers_weakly.last = weakref.ref(hidden)


def writes(hidden, seen):
    seen.append(hidden._version if len(seen) == 3 else None)
    hidden.mul_(2)


def writes_through_an_alias(hidden, seen):
    seen.append(hidden._version if len(seen) == 3 else None)
    hidden.detach().mul_(2)


def keeps_it(hidden, seen):
    seen.append(hidden)


def keeps_a_view(hidden, seen):
    seen.append(hidden[2:])


def keeps_an_alias(hidden, seen):
    seen.append(hidden.detach())


def leaves_it_to_cpp(hidden, seen):
    seen.append(holder := torch.zeros(8, 4, requires_grad=True))
    holder.grad = hidden


@pytest.mark.parametrize(
    "use",
    [
        tags,
        refers_weakly,
        writes,
        writes_through_an_alias,
        keeps_it,
        keeps_a_view,
        keeps_an_alias,
        leaves_it_to_cpp,
    ],
)
def test_a_tensor_that_was_put_to_use_does_not_come_back(enable, use):
    def program():
        seen = []
        gradient = train(lambda x: use(x, seen))
        return gradient, [x.grad for x in seen] if use is leaves_it_to_cpp else seen

    wanted = seeded_outcome(program)
    enable(2)
    assert_same(seeded_outcome(program), wanted)


class Listing(TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **kwargs or {})


def test_a_mode_of_the_script_sees_the_methods(enable):
    enable(2)
    train(lambda _: None)
    with Listing() as mode:
        train(lambda _: None, steps=2)
    assert [mode.names.count(x) for x in ("view", "__getitem__", "mul")] == [2, 2, 2]


def test_a_method_that_the_script_replaces_is_called(enable, monkeypatch):
    def program():
        train(lambda _: None)
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "__mul__", lambda x, y: x / y)
            return train(lambda _: None)

    wanted = seeded_outcome(program)
    enable(2)
    assert_same(seeded_outcome(program), wanted)


def test_a_method_still_refuses_what_pytorch_does(enable):
    def probe(hidden):
        assert error_of(lambda: hidden.view(5)) == "RuntimeError"
        assert error_of(lambda: hidden[8]) == "IndexError"
        with pytest.raises(TypeError, match="unsupported operand"):
            hidden + None

    enable(2)
    train(probe)


class Looking(nn.Linear):
    """Shows `look` a tensor without a gradient, and a view of it that a shortcut has made."""

    def forward(self, look, makes_view_with_grad):
        with torch.no_grad():
            base = super().forward(torch.ones(2, 4)) + 1
        with torch.set_grad_enabled(makes_view_with_grad):
            view = base.transpose(0, 1)[1:]
        return look(self, base, view)


def relation(model, base, view):
    return view._base is base, view._is_view(), view.requires_grad, view.grad


def version(model, base, view):
    base.add_(1)
    return view._version, view


def write_after_saving(model, base, view):
    loss = (view * model.bias[:2]).sum()
    base.add_(1)
    return error_of(loss.backward)


def gradient_written_to_base(model, base, view):
    base += model.bias
    return error_of(lambda: view.sum().backward()), model.bias.grad


def gradient_written_to_view(model, base, view):
    return error_of(lambda: view.add_(model.bias[:2]).sum().backward()), model.bias.grad


def base_made_a_leaf(model, base, view):
    base.requires_grad = True
    return view.requires_grad


def given_a_gradient(model, base, view):
    seen, base.grad = base.grad, torch.ones(2, 4)
    return seen


def called_from_cpp(model, base, view):
    with torch._C.DisableTorchFunction():
        loss = (view * model.bias[:2]).sum()
        base.add_(1)
    return error_of(loss.backward)


def in_inference(model, base, view):
    with torch.inference_mode():
        return [x.is_inference() for x in (base + 1, view[1:], (base + 1)[1:], view)]


@pytest.mark.parametrize("with_grad", [False, True])
@pytest.mark.parametrize(
    "look",
    [
        relation, version, write_after_saving, gradient_written_to_base, gradient_written_to_view,
        base_made_a_leaf, given_a_gradient, called_from_cpp, in_inference,
    ],
)  # fmt: skip
def test_a_view_without_a_gradient_is_one_when_anything_looks(enable, look, with_grad):
    def program():
        model = Looking(4, 4)
        return [look_again(model) for _ in range(3)]

    def look_again(model):
        model.zero_grad()
        return model(look, with_grad)

    wanted = seeded_outcome(program)
    enable(2)
    assert_same(seeded_outcome(program), wanted)


def test_each_dropout_draws_anew_and_repeats_from_the_seed(enable):
    def masks():
        torch.manual_seed(0)
        found = []
        train(lambda x: found.append(nn.functional.dropout(x.repeat(4, 1), 0.5) == 0))
        return [str(x.tolist()) for x in found]

    enable(2)
    assert len(set(first := masks())) == len(first)
    assert masks() == first


class Swapping(nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        first, second = hidden + 1, (hidden * 2).t().clone()
        torch.utils.swap_tensors(first, second)
        return first, second


def swapped_weights():
    model, other, x = Swapping(4, 4), nn.Linear(4, 4), torch.randn(8, 4)
    seen = []
    for _ in range(3):
        first, second = model(x)
        (first.sum() + second.sin().sum() + other(x).sum()).backward()
        seen += [first.detach(), second.detach()]
        del first, second
        torch.utils.swap_tensors(model.weight, other.weight)
    torch.utils.swap_tensors(model.bias, nn.Parameter(torch.ones(4)))
    return seen, model(x), model.weight.grad, isinstance(model.bias, nn.Parameter)


def conversion_by_swapping():
    model = nn.Linear(4, 4)
    model(torch.ones(8, 4)).sum().backward()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.double()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    return model(torch.ones(8, 4, dtype=torch.float64)), model.weight.grad


def resized_bases():
    def look(model, base, view, size):
        base.resize_(size)
        base.view(-1)[:4].add_(1)
        return view, base.view(-1)[:4], base.shape == size

    model = Looking(4, 4)
    sizes = [(2, 4), (2, 2), (3, 4)] * 2
    return [model(lambda *args, size=size: look(*args, size), False) for size in sizes]


@pytest.mark.parametrize("program", [swapped_weights, conversion_by_swapping, resized_bases])
def test_a_tensor_takes_another_shape_or_identity(enable, program):
    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(program), wanted)
