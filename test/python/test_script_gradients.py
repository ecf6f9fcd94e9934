"""The script's own gradients, hooks and transforms give what they give in eager PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from acc.script.session import SESSION
from harness.random_programs import Doubling, Reversing
from harness.script_sessions import assert_same, error_of, seeded_outcome, work_of

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def model_and_data():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)), torch.randn(8, 4)


def gradients(*modules):
    return [x.grad for module in modules for x in module.parameters()]


class Nested(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        context.mark_non_differentiable(signs := x.sign())
        return Doubling.apply(x) @ weight.T, signs

    @staticmethod
    def backward(context, gradient, _):
        x, weight = context.saved_tensors
        with torch.enable_grad():
            output = Doubling.apply(x := x.detach().requires_grad_())
        return torch.autograd.grad(output, x, gradient @ weight)[0], gradient.T @ x.sin()


class Clamping(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.clamp_(-0.5, 0.5)

    backward = staticmethod(lambda _, gradient: 3 * gradient)


@torch.library.custom_op("acc_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_autograd(
    lambda context, gradient: gradient * context.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class Blocks(nn.Module):
    """Each has a way around its function, and all share one weight."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
        self.shared = nn.Parameter(torch.randn(8, 8) / 4)

    def forward(self, x):
        functions = [
            Doubling.apply,
            Reversing.apply,
            cube,
            lambda y: Nested.apply(y, self.shared)[0],
        ]
        for layer, function in zip(self.layers, functions, strict=True):
            x = x + function(layer(x).tanh()) @ self.shared.T
        x.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        return x


def train_blocks(steps=2):
    model = Blocks()
    model.layers[0].weight.register_hook(lambda gradient: gradient.tril())
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 8)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 3, "strategy": "fsdp", "check": True},
        {"devices": 2, "strategy": "zero2", "grad_accum": 2},
        {"mesh": "dp=2,tp=2", "recompute": "blocks"},
        {"devices": 2, "strategy": "pp"},
    ],
    ids=lambda options: options.get("strategy", "mesh"),
)
def test_functions_and_hooks_under_every_mesh(enable, options):
    wanted = seeded_outcome(train_blocks)
    enable(**options)
    assert_same(seeded_outcome(train_blocks), wanted)


def test_functions_and_hooks_are_compiled_into_the_step(enable):
    enable(2)
    assert work_of(lambda: (train_blocks(4), SESSION.engine.flush())) == (4, 2)


@case
def a_function_in_place():
    model, x = model_and_data()
    model[2](Clamping.apply(model[0](x))).sum().backward()
    return gradients(model)


@case
def double_backward_through_a_function():
    model, x = model_and_data()
    y = model[2](Doubling.apply(model[0](x.requires_grad_())).tanh())
    (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    (slope.square().sum() + y.sum()).backward()
    return slope, x.grad, gradients(model)


@case
def third_derivative():
    x = torch.randn(5, requires_grad=True)
    y = (x.sin() * x).exp()
    for _ in range(3):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y


@case
def a_step_within_the_loss():
    model, x = model_and_data()
    names, weights = zip(*model.named_parameters(), strict=True)
    slopes = torch.autograd.grad(model(x).square().mean(), weights, create_graph=True)
    stepped = {name: w - g for name, w, g in zip(names, weights, slopes, strict=True)}
    torch.func.functional_call(model, stepped, x).square().mean().backward()
    return gradients(model)


@case
def module_hooks():
    (model, x), seen = model_and_data(), []
    model[1].register_full_backward_hook(lambda _, given, taken: seen.extend([*given, *taken]))
    model[2].register_full_backward_pre_hook(lambda _, taken: (taken[0] * 2,))
    model(x).square().sum().backward()
    return seen, gradients(model)


@case
def node_hooks():
    (model, x), seen = model_and_data(), []
    hidden = model[0](x).tanh()
    view = hidden.view(8, 2, 3)
    loss = (view * hidden.view(8, 2, 3)).sum()
    hidden.grad_fn.register_hook(lambda given, taken: seen.extend([*given, *taken]))
    hidden.grad_fn.register_prehook(lambda taken: (taken[0] + 1,))
    view.grad_fn.register_prehook(lambda taken: seen.extend(taken))
    loss.backward()
    return seen, gradients(model[0]), repr(hidden.grad_fn).split()[0], hidden.grad_fn.name()


@case
def a_step_in_each_hook():
    model, x = model_and_data()

    def step(weight):
        with torch.no_grad():
            weight -= weight.grad / weight.grad.norm().item()
        weight.grad = None

    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(step)
    for _ in range(2):
        model(x).square().sum().backward()
    return list(model.parameters())


@case
def saved_tensor_hooks():
    model, x = model_and_data()
    with torch.autograd.graph.saved_tensors_hooks(torch.sign, lambda x: x / 2):
        first = model(x).square().sum()
    with torch.autograd.graph.save_on_cpu():
        second = model(x).square().sum()
    (first + second).backward()
    return gradients(model)


@case
def transforms():
    model, x = model_and_data()
    model(x)

    def loss(weights, row):
        return torch.func.functional_call(model, weights, row).square().sum()

    weights = {name: w.detach() for name, w in model.named_parameters()}
    each = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent
    hessian = torch.autograd.functional.hessian(lambda y: model(y).sum(), x[0], vectorize=True)
    return list(each.values()), torch.func.jacrev(model)(x[0]), tangent, hessian


@case
def a_dispatch_mode_sees_both_passes():
    model, x = model_and_data()
    with FlopCounterMode(display=False) as counter:
        model(x).as_subclass(type("Own", (torch.Tensor,), {})).sum().backward()
    return counter.get_total_flops(), gradients(model)


@case
def anomaly_detection():
    model, x = model_and_data()
    with torch.autograd.set_detect_anomaly(True):
        model(x).sum().backward()
        with pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan"):
            ((model(x) * 0).sqrt() * 0).sum().backward()
    return gradients(model)


@case
def scripted():
    model, x = model_and_data()
    model = torch.jit.script(model) if hasattr(torch.jit, "script") else model
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(4):
        model.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()
    return list(model.parameters())


@case
def checkpoints():
    model, x = model_and_data()
    for reenters in (True, False):
        y = torch.utils.checkpoint.checkpoint(model[1:], model[0](x), use_reentrant=reenters)
        y.square().sum().backward()
    return gradients(model)


@case
def ops_that_the_ranks_lack():
    model, x = model_and_data()
    y = model(x)
    loss = torch.linalg.slogdet(y.T @ y)[1] + y.exp().lgamma().sum() + y.median()
    loss.backward()
    return loss, gradients(model)


@case
def sparse_gradients():
    table = nn.Embedding(9, 3, sparse=True)
    for optimizer in (torch.optim.SparseAdam, torch.optim.Adagrad, torch.optim.SGD):
        table.zero_grad()
        table(torch.tensor([1, 4, 4])).square().sum().backward()
        optimizer(list(table.parameters()), lr=0.1).step()
    return table.weight, table.weight.grad


@case
def a_graph_from_before_the_model_ran():
    class Own(nn.Parameter):
        pass

    model, x = model_and_data()
    scale = Own(torch.randn(4))
    (model(x * scale.exp()) * scale[:2]).sum().backward()
    torch.optim.Adam([scale, *model.parameters()]).step()
    return scale, scale.grad, type(scale).__name__, list(model.parameters())


@case
def data_assigned_to_a_saved_tensor_that_then_dies():
    model, x = model_and_data()
    y = model(x)
    z = y * y.sin()
    y.data = y.data.cos()
    del y
    z.sum().backward()
    return gradients(model)


@case
def a_write_goes_past_the_hook_of_a_view():
    model, x = model_and_data()
    view = model(x).t()
    view.register_hook(lambda gradient: gradient / 2)
    view[0] += 1
    view.sin().sum().backward()
    return gradients(model)


@case
def a_view_of_a_view_of_a_weight_that_has_changed():
    model, _ = model_and_data()
    view = model[0].weight.t()
    with torch.no_grad():
        view.add_(1)
    view.diagonal().sin().sum().backward()
    return model[0].weight.grad


@case
def what_autograd_refuses():
    model, x = model_and_data()

    def twice():
        (loss := model(x).square().sum()).backward()
        loss.backward()

    def after_a_step():
        loss = model(x).square().sum()
        torch.optim.SGD(model.parameters(), 0.1).step()
        loss.backward()

    def twice_with_a_number():
        (loss := (model[2].bias * 2).sum()).backward()
        loss.backward()

    def twice_without_saving():
        (loss := (model[0].bias + 1).sum()).backward()
        loss.backward()

    def after_a_write_to_the_data():
        data = torch.ones(2, 1)
        loss = (model[0].bias * data).sum()
        data[0] += model[0].bias[:1]
        loss.backward()

    mistakes = [
        after_a_write_to_the_data,
        twice,
        after_a_step,
        twice_with_a_number,
        twice_without_saving,
        lambda: model(x).t().view(-1),
        lambda: model(x.double()),
        lambda: model(x).exp().add_(1).sum().backward(),
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight[0].mul_(2),
        lambda: model(x).unbind()[0].mul_(2),
        lambda: torch.add(model(x), 1, out=model(x).detach()),
        lambda: torch.autograd.grad(model[0](x).sum(), model[2].bias),
    ]
    return [error_of(mistake) for mistake in mistakes], model[0].bias.grad


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_as_in_pytorch(enable, name):
    wanted = seeded_outcome(CASES[name])
    enable(2, "fsdp")
    assert_same(seeded_outcome(CASES[name]), wanted)
    assert SESSION.engine.runner.calls > 0


@pytest.mark.parametrize("length", [7, 64, 200])
def test_transforms_and_solves_run_on_the_ranks(enable, capsys, length):
    class Spectral(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            spectrum = torch.fft.rfft(y, norm="ortho")
            filtered = torch.fft.irfft(spectrum * spectrum.conj() * spectrum, length)
            windows = y.as_strided((4, 3, 3), (length, 2, 1))
            solved = torch.linalg.solve_triangular(windows + 4 * torch.eye(3), windows, upper=True)
            return filtered.sum() + torch.fft.fft2(y).abs().mean() + solved.square().sum()

    def program():
        (loss := (model := Spectral(3, length))(torch.randn(4, 3))).backward()
        return loss, gradients(model)

    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(program), wanted, tolerance=1e-3)
    assert SESSION.engine.runner.calls == 1
    assert "own process" not in capsys.readouterr().err


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_ctc_loss_runs_on_the_ranks(enable, reduction):
    def program():
        model = nn.Linear(3, 5)
        scores = model(torch.randn(4, 7, 3)).log_softmax(-1).transpose(0, 1)
        scores.retain_grad()
        labels = torch.tensor([1, 1, 4, 2, 2, 2, 2, 3, 4, 1])  # The third row's cannot fit.
        loss = F.ctc_loss(
            scores, labels, [7, 3, 6, 2], [3, 0, 5, 2], 0, reduction, zero_infinity=True
        )
        loss.sum().backward()
        return loss, scores.grad, gradients(model), scores.detach().exp().histc(4, 0.1, 0.5)

    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(program), wanted)
    assert SESSION.engine.runner.calls == 1


def test_two_threads_train_at_once(enable):
    def train(model, x):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(30):
            optimizer.zero_grad()
            (loss := Doubling.apply(model(x)).square().mean()).backward()
            optimizer.step()
            loss.item()
        return list(model.parameters())

    def program():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(train, *zip(model_and_data(), model_and_data(), strict=True)))

    wanted = seeded_outcome(program)
    enable(2)
    assert_same(seeded_outcome(program), wanted)
