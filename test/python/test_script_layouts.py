"""How a script's tensors lie on a mesh, and which options choose the mesh."""

import copy
import random

import accelerate
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import acc as package
from acc.script.engine import ENGINE
from acc.script.layouts import Mesh, Split, layout_of
from harness.script_sessions import Trainee, work_of


class Gated(nn.Module):
    """Its first weight packs two projections."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 80), nn.Linear(40, 6)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate) * value)


def layout(tensor):
    return tensor.cell.root.node.remote.layout


def test_owners_parts_cover_a_tensor_once():
    choose = random.Random(0)
    for _ in range(100):
        mesh = Mesh(tuple((name, choose.randint(1, 3)) for name in ("pp", "dp", "fsdp", "tp")))
        view = tuple(choose.randint(1, 7) for _ in range(3))
        local, splits = list(view), []
        for axis in choose.sample(["dp", "fsdp", "tp"], choose.randint(0, 3)):
            dim = choose.randrange(3)
            local[dim] = -(-local[dim] // mesh.size(axis)) + choose.randint(0, 1)
            splits.append(Split(axis, dim, local[dim]))
        stage = choose.randrange(mesh.stages)
        counts = torch.zeros(view)
        for rank, box, is_copy in mesh.parts(layout_of(view, tuple(splits), stage)):
            assert mesh.stage(rank) == stage
            counts[box] += not is_copy
        assert counts.eq(1).all()


def test_first_layer_decides_and_all_that_belongs_to_a_weight_follows(enable):
    trainee = Trainee(Gated())
    plain = copy.deepcopy(trainee)
    for x in (plain, trainee):
        if x is trainee:
            enable(2, "tp")
        for weight in x.model.parameters():
            weight.grad = torch.ones_like(weight)
        torch.optim.SGD(x.model.parameters(), 0.01).step()
    packed = trainee.model[2].up.weight
    ENGINE.synchronize()
    assert layout(packed).splits == ()

    with torch.no_grad():
        trainee.loss().item()
    by_halves = layout_of((2, 40, 6), (("tp", 1, 20),), None)
    assert layout(packed) is by_halves
    losses = [trainee.step()]
    assert work_of(lambda: losses.append(trainee.step()))[0] == 1
    assert work_of(lambda: losses.append(trainee.step())) == (1, 0)
    trainee.loss().backward()
    ENGINE.synchronize()
    moment = trainee.optimizer.state[packed]["exp_avg_sq"]
    assert layout(packed) is layout(packed.grad) is layout(moment) is by_halves
    package.disable()
    assert losses == pytest.approx([plain.step() for _ in range(3)], rel=1e-4)
    torch.testing.assert_close(packed, plain.model[2].up.weight, rtol=1e-3, atol=1e-3)


def test_choosing_costs_no_second_compilation(enable):
    enable(2, "tp")
    trainee = Trainee(Gated())
    assert [work_of(trainee.step) for _ in range(2)] == [(1, 1), (1, 0)]


def test_devices_that_split_no_layer_divide_the_batch(enable, capsys):
    enable(3, "tp")
    scores = nn.Linear(4, 2)(torch.ones(12, 4))
    ENGINE.synchronize()
    assert layout(scores).splits == (("tp", 0, 4),)
    assert "splits none of the model's layers: the layer of 'weight'" in capsys.readouterr().err


def test_shard_pins_by_the_models_names(enable, capsys):
    with pytest.raises(package.AccError, match="an axis of the mesh"):
        enable(2, "fsdp", shard="weight=tp,_")
    enable(2, "fsdp", shard=[r"0\.weight=_,fsdp", r"2\.weight=whole", "absent=whole"])
    trainee = Trainee()
    trainee.step()
    first, last = trainee.model[0].weight, trainee.model[2].weight
    assert layout(first).splits == (("fsdp", 1, 2),)
    assert layout(trainee.optimizer.state[first]["exp_avg"]) is layout(first)
    assert layout(last).splits == ()
    assert "--shard 'absent=whole' matches no parameter" in capsys.readouterr().err


def test_meshes_set_in_code(enable):
    def mesh_with(devices, flag=None, **options):
        enable(devices, flag)
        accelerate.Accelerator(**options)
        return dict(ENGINE.runner.machine.mesh.axes)

    asked = {"parallelism_config": accelerate.ParallelismConfig(dp_shard_size=2, tp_size=2)}
    assert mesh_with(None, **asked) == {"fsdp": 2, "tp": 2}
    assert mesh_with(6, **asked) == {"fsdp": 3, "tp": 2}
    assert mesh_with(3, **asked) == {"fsdp": 3}
    assert mesh_with(4, "ddp", **asked) == {"dp": 4}
    hybrid = accelerate.FullyShardedDataParallelPlugin(sharding_strategy="HYBRID_SHARD")
    assert mesh_with(4, fsdp_plugin=hybrid) == {"dp": 2, "fsdp": 2}
    assert mesh_with(3, fsdp_plugin=hybrid) == {"fsdp": 3}
