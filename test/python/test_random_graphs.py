"""On any graph and any mesh, a distributed run is the one-device run."""

import os
import random

import pytest
import torch
from onnx.reference import ReferenceEvaluator

from harness.parity import TOLERANCES, assert_same_run, launch_epoch
from harness.random_graphs import SIZES, WIDE_SIZES, RandomModel
from harness.tools import STRATEGIES


@pytest.mark.parametrize("seed", range(22))
def test_random_graph_on_a_random_mesh(acc, seed):
    choose = random.Random(seed).choice
    batch_size = choose(range(3, 10))
    mesh = {
        "strategy": choose(STRATEGIES[1:]),
        "devices": choose(range(2, 6)),
        "grad_accum": choose([1, 1, 2, 3]),
    }
    sizes = SIZES if seed < 16 else WIDE_SIZES
    model = RandomModel(seed, may_mix_samples=mesh["grad_accum"] == 1, sizes=sizes)
    assert_same_as_alone(acc, model, batch_size, mesh, choose)


@pytest.mark.parametrize("seed", range(12))
def test_random_graph_on_several_axes(acc, seed):
    choose = random.Random(seed).choice
    mesh = {
        "mesh": choose(["tp=2", "tp=3", "dp=2,fsdp=3", "fsdp=2,tp=3", "dp=2,fsdp=2,tp=2"]),
        "grad_accum": choose([1, 1, 2]),
    }
    model = RandomModel(seed, may_mix_samples=mesh["grad_accum"] == 1)
    if "tp" in mesh["mesh"]:
        # A pin on any weight gives the axis something to split, and seldom what it would choose.
        name, values = choose([item for item in model.graph.weights.items() if item[1].size > 1])
        dim = choose(range(values.ndim))
        spec = ",".join("tp" if other == dim else "_" for other in range(values.ndim))
        mesh |= {"shard": f"^{name}$={spec}"} | choose([{}, {"sequence_parallel": True}])
    assert_same_as_alone(acc, model, choose(range(3, 10)), mesh, choose)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACC_TEST_SEEDS", 14))))
def test_random_graph_in_a_pipeline_or_short_of_memory(acc, seed):
    choose = random.Random(seed).choice
    flags = {
        "mesh": choose(["pp=2", "pp=3", "dp=2,pp=2", "fsdp=3,pp=2", "fsdp=2"]),
        "grad_accum": choose([1, 2, 3]),
        "recompute": choose(["none", "blocks"]),
        "offload": choose(["none", "optimizer", "params"]),
    }
    if "pp" in flags["mesh"]:
        flags["pipeline_schedule"] = choose(["1f1b", "zero-bubble", "interleaved"])
    if flags["offload"] == "params":
        flags |= choose([{}, {"offload_dir": acc.folder / "offloaded"}])
    layers = 6 if flags.get("pipeline_schedule") == "interleaved" else 3
    model = RandomModel(100 + seed, may_mix_samples=flags["grad_accum"] == 1, least_layers=layers)
    assert_same_as_alone(acc, model, choose(range(3, 10)), flags, choose)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACC_TEST_SEEDS", 12))))
def test_random_graph_with_its_sequence_or_experts_divided(acc, seed):
    choose = random.Random(seed).choice
    meshes = "cp=2 cp=3 cp=5 ep=2 ep=4 dp=2,cp=2 fsdp=2,ep=3 ep=2,cp=3 cp=2,pp=2 ep=2,pp=2"
    flags = {
        "mesh": choose(meshes.split()),
        "grad_accum": choose([1, 1, 2]),
        "recompute": choose(["none", "blocks"]),
    }
    model = RandomModel(200 + seed, may_mix_samples=flags["grad_accum"] == 1, sparse=True)
    assert_same_as_alone(acc, model, choose(range(3, 10)), flags, choose)


def assert_same_as_alone(acc, model, batch_size, mesh, choose):
    data = model.data(rows=2 * batch_size + choose(range(batch_size)))
    path = model.graph.save(model.loss, acc.folder)

    def train(**flags):
        program = acc.compile(path, batch_size=batch_size, optimizer="sgd", **flags)
        return launch_epoch(acc, program, data)

    alone = train(devices=1)
    first_batch = {name: column[:batch_size] for name, column in data.items()}
    (wanted,) = ReferenceEvaluator(str(path)).run(None, first_batch)
    assert alone.column("loss")[0] == pytest.approx(wanted.item(), rel=TOLERANCES["no"].loss)

    before = {name: torch.from_numpy(values) for name, values in model.graph.weights.items()}
    assert_same_run(train(**mesh), alone, before)
