"""Shared memory, dtypes and bad values behave as in eager PyTorch."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import acc as package
from harness.script_sessions import Trainee, assert_same, error_of, seeded_outcome

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def trained():
    trainee = Trainee()
    trainee.optimizer = torch.optim.SGD(trainee.model.parameters(), 0.5)
    trainee.step()
    return trainee


@case
def arrays_in_both_directions():
    trainee, given = trained(), np.ones(5, np.float32)
    trainee.model[2].bias = nn.Parameter(torch.from_numpy(given))
    trainee.optimizer.add_param_group({"params": trainee.model[2].bias})
    taken = trainee.model[0].weight.detach().numpy()
    for _ in range(2):
        trainee.step()
        given *= 0.5
        taken[0] = 1
    return torch.tensor(given), torch.tensor(taken), list(trainee.model.parameters())


@case
def writes_past_the_ops():
    trainee = trained()
    first, last = trainee.model[0], trainee.model[2]
    first.weight.data.as_strided((4,), (5,)).zero_()
    first.bias.data.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    torch.from_dlpack(last.weight.detach()).mul_(2)
    last.bias.untyped_storage().fill_(0)
    trainee.step()
    return list(trainee.model.parameters())


@case
def a_vector_of_parameters():
    trainee, vector = trained(), torch.randn(65)
    nn.utils.vector_to_parameters(vector, trainee.model.parameters())
    trainee.step()
    vector.neg_()
    trainee.step()
    return vector, nn.utils.parameters_to_vector(trainee.model.parameters())


@case
def another_process():
    trainee = Trainee()
    trainee.model.share_memory()
    here, there = multiprocessing.Pipe()

    def report():
        there.recv()
        there.send((trainee.model[0].bias * 2).tolist())

    trainee.step()
    (child := multiprocessing.get_context("fork").Process(target=report)).start()
    trainee.step()
    here.send(True)
    assert here.poll(60)
    child.join()
    return torch.tensor(here.recv()), trainee.model[0].bias.is_shared()


@case
def copies_keep_attributes():
    weight = trained().model[0].weight
    weight.scale = 3
    view = weight.detach()[1]
    view.label = "row"
    copies = [copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))]
    whole, row = copy.deepcopy([weight.detach(), view])
    whole.zero_()
    return [(isinstance(x, nn.Parameter), vars(x).get("scale")) for x in copies], row, row.label


@case
def storages_and_other_classes():
    trainee = trained()
    scores = trainee.model(trainee.x).detach()
    kept, size = scores.clone(), scores.untyped_storage().nbytes()
    scores.untyped_storage().resize_(0)
    scores.untyped_storage().resize_(size)
    scores.copy_(kept * 2)
    own = torch.Tensor._make_subclass(type("Own", (torch.Tensor,), {}), scores)
    twin = scores.new_empty(0).set_(scores.untyped_storage(), 1, (2,), (1,)).zero_()
    on_meta = copy.deepcopy(trainee.model).to("meta")
    return scores, own, twin, list(vars(scores)), on_meta[0].weight.is_meta


class Labelled(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if isinstance(result, Labelled) and result is not args[0]:
            result.meta = getattr(args[0], "meta", 0) + (func is F.linear)
        return result


@case
def a_subclass_goes_through_the_model():
    trainee = trained()
    trainee.x = trainee.x.as_subclass(Labelled)
    trainee.step()
    scores = trainee.scores.detach()
    again = pickle.loads(pickle.dumps(scores))
    return [(isinstance(x, Labelled), x.meta, x) for x in (scores, again)], list(
        trainee.model.parameters()
    )


@case
def a_jagged_batch():
    model = trained().model
    model(
        torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    ).values().sum().backward()
    return [x.grad for x in model.parameters()]


@case
def float64():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    optimizer = torch.optim.Adam(model.parameters(), 1e-10)
    before = model[0].weight.detach().clone()
    for step in range(3):
        (model(torch.randn(4, 3).double()) * (0.1 + step) + 1e9).square().mean().backward()
        optimizer.step()
    return (model[0].weight - before) * 1e10, (model[2].bias + 1e9 - 1e9) - model[2].bias.float()


@case
def casts_round_and_integers_wrap():
    x = nn.Parameter(torch.ones(4)) * torch.tensor([1.001, 100.0, 257.0, 3e8])
    narrow = [x.bfloat16(), x[:3].half(), x[:3].to(torch.float8_e4m3fn)]
    return [(y.float() - x[: len(y)]) / x[: len(y)] for y in narrow], x[:2].byte() + 200 + x[:2]


@case
def products_keep_their_types():
    narrow, wide = nn.Linear(2, 2).half().requires_grad_(False), nn.Linear(2, 1)
    body = nn.Linear(2, 2)
    wide.weight.data = torch.tensor([[1e6, -1e6]])
    x = torch.tensor([[1.0001, 1.0]] * 4)
    (first := wide(x + narrow(x.half()).float() * 0)).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        hidden = body(x)
        with torch.autocast("cpu", enabled=False):
            second = wide(x + hidden * 0)
    return first.round(), second.round(), wide.weight.grad - 4


@case
def bad_values_change_nothing():
    trainee, columns = trained(), torch.zeros(8, 1, dtype=torch.long)
    losses = [
        lambda y: F.binary_cross_entropy(y * 10, torch.ones(8, 5)),
        lambda y: F.binary_cross_entropy(y.sigmoid(), torch.full((8, 5), 2.0)),
        lambda y: F.binary_cross_entropy((y * torch.nan).sigmoid(), torch.ones(8, 5)),
        lambda y: y.index_fill(1, y.argmax(1) + 5, 0).sum(),
        lambda y: y.take_along_dim(y.argmax(1, keepdim=True) - 5, 1).sum(),
        lambda y: y.gather(1, columns - 1).sum(),
        lambda y: y.gather(1, y.argmax(1, keepdim=True) + 5).sum(),
        lambda y: (F.one_hot(y.argmax(1) + 5, 5) * y).sum(),
        lambda y: F.cross_entropy(y, columns[:, 0] + 5),
        lambda y: y[:, y.argmax(1) - 5].sum(),
        lambda y: (y + y.long() // 0).sum(),
        lambda y: (y + 7 % (y * 0).long()).sum(),
        lambda y: (y + y.long() % -3).sum(),
    ]

    def step(loss):
        loss(trainee.model(trainee.x)).backward()
        trainee.optimizer.step()

    errors = [error_of(lambda loss=loss: step(loss)) != "nothing" for loss in losses]
    return errors, list(trainee.model.parameters())


@case
def one_of_the_values_for_a_place_is_kept():
    model, table = nn.Linear(2, 2), torch.zeros(2, 2)
    table[torch.tensor([0, 0, 1])] = model(torch.randn(3, 2))
    table.square().sum().backward()
    y = model(torch.randn(3, 2))
    by_values = torch.zeros(2).index_copy(0, (y[:, 0] > 9).long().sort().values, y[:, 0])
    across = torch.zeros(3, 2).scatter(0, y.argsort(1), y)
    return table, model.weight.grad, by_values, across


@pytest.mark.parametrize("name", CASES)
def test_as_in_pytorch(enable, name):
    wanted = seeded_outcome(CASES[name])
    enable(2, "fsdp")
    assert_same(seeded_outcome(CASES[name]), wanted)


def test_values_are_checked_in_micro_batches(enable):
    def program():
        trainee = Trainee()
        for _ in range(3):
            chances = trainee.model(trainee.x).sigmoid()
            F.binary_cross_entropy(chances, torch.ones(8, 5)).backward()
            trainee.optimizer.step()
        return list(trainee.model.parameters())

    wanted = seeded_outcome(program)
    enable(2, grad_accum=2)
    assert_same(seeded_outcome(program), wanted)


def test_a_second_writer_of_a_weight_is_refused(enable):
    enable(2)
    trainee = trained()
    shared = trainee.model[0].weight.detach().numpy()

    def write_meanwhile(*_):
        shared[0] = 7

    trainee.optimizer.register_step_post_hook(write_meanwhile)
    with pytest.raises(package.CaptureError, match="another process or thread wrote"):
        trainee.step()
