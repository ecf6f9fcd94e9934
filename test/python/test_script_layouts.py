"""How a script's tensors lie on a mesh, and which options choose the mesh."""

import copy

import accelerate
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import acc as package
from acc.script.session import SESSION
from harness.script_sessions import Trainee, splits_of, work_of


class Gated(nn.Module):
    """Its first weight packs two projections."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 80), nn.Linear(40, 6)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate) * value)


def layout(tensor):
    return tensor.cell.root.node.remote.slot.layout


def splits(tensor):
    return splits_of(tensor.cell.root.node.remote)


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
    SESSION.engine.synchronize()
    assert splits(packed) == ()

    with torch.no_grad():
        trainee.loss().item()
    by_halves = layout(packed)
    assert "2, 40, 6" in by_halves
    assert splits(packed) == (("tp", 1, 20),)
    losses = [trainee.step()]
    assert work_of(lambda: losses.append(trainee.step()))[0] == 1
    assert work_of(lambda: losses.append(trainee.step())) == (1, 0)
    trainee.loss().backward()
    SESSION.engine.synchronize()
    moment = trainee.optimizer.state[packed]["exp_avg_sq"]
    assert layout(packed) == layout(packed.grad) == layout(moment) == by_halves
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
    SESSION.engine.synchronize()
    assert splits(scores) == (("tp", 0, 4),)
    assert "splits none of the model's layers: the layer of 'weight'" in capsys.readouterr().err


def test_shard_pins_by_the_models_names(enable, capsys):
    with pytest.raises(package.AccError, match="an axis of the mesh"):
        enable(2, "fsdp", shard="weight=tp,_")
    enable(2, "fsdp", shard=[r"0\.weight=_,fsdp", r"2\.weight=whole", "absent=whole"])
    trainee = Trainee()
    trainee.step()
    first, last = trainee.model[0].weight, trainee.model[2].weight
    assert splits(first) == (("fsdp", 1, 2),)
    assert layout(trainee.optimizer.state[first]["exp_avg"]) == layout(first)
    assert splits(last) == ()
    assert "--shard 'absent=whole' matches no parameter" in capsys.readouterr().err


def test_meshes_set_in_code(enable):
    def mesh_with(devices, flag=None, **options):
        enable(devices, flag)
        accelerate.Accelerator(**options)
        axes = (axis.split("=") for axis in SESSION.engine.runner.machine.mesh.split(","))
        return {name: int(size) for name, size in axes if size != "1"}

    asked = {"parallelism_config": accelerate.ParallelismConfig(dp_shard_size=2, tp_size=2)}
    assert mesh_with(None, **asked) == {"fsdp": 2, "tp": 2}
    assert mesh_with(6, **asked) == {"fsdp": 3, "tp": 2}
    assert mesh_with(3, **asked) == {"fsdp": 3}
    assert mesh_with(4, "ddp", **asked) == {"dp": 4}
    hybrid = accelerate.FullyShardedDataParallelPlugin(sharding_strategy="HYBRID_SHARD")
    assert mesh_with(4, fsdp_plugin=hybrid) == {"dp": 2, "fsdp": 2}
    assert mesh_with(3, fsdp_plugin=hybrid) == {"fsdp": 3}
