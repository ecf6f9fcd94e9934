"""What the compiler shows of its work: IR, kernels and plans."""

import json
import shutil

import pytest

from harness.tools import BIN, INPUT_ERROR, fails, needs_cuda
from harness.zoo import MODELS


def test_defaults_suffice(acc, mlp):
    acc.run_compiler(mlp.path, strategy="fsdp")
    assert acc.launch(acc.folder / "model", mlp.data).column("step") == [1]


def test_a_trace_names_the_call_that_casts_the_weights(acc, mlp):
    run = acc.launch(acc.compile(mlp.path, mixed_precision="bf16"), mlp.data, profile=True)
    names = {x["name"] for x in json.loads((run.out / "trace.json").read_text())["traceEvents"]}
    assert names & {"prepare 1", "train 1", "predict 1"} == {"prepare 1", "train 1"}


def test_every_dump_parses_back(acc, exported):
    dumps = acc.folder / "dumps"
    flags = {"strategy": "fsdp", "devices": 3, "grad_accum": 2, "mixed_precision": "bf16"}
    acc.compile(exported("gpt2-dropout").path, batch_size=8, dump_passes=dumps, **flags)
    files = sorted(dumps.glob("[0-9][0-9]-*.mlir"))
    assert len(files) >= 10
    for file in files:
        assert acc.run(BIN / "acc-opt", file).strip(), file.name


@pytest.mark.parametrize(
    ("strategy", "collectives"),
    [
        ("single", set()),
        ("ddp", {"all_reduce"}),
        ("fsdp", {"all_reduce", "all_gather", "reduce_scatter"}),
    ],
)
def test_emit_shows_the_collectives(acc, mlp, strategy, collectives):
    devices = 1 if strategy == "single" else 2
    ir = acc.run_compiler(mlp.path, strategy=strategy, devices=devices, emit="partition")
    assert {
        name for name in ("all_reduce", "all_gather", "reduce_scatter") if name in ir
    } == collectives
    assert not (acc.folder / "model").exists()


def test_explain_names_the_parameters(acc, mlp):
    report = acc.run_compiler(mlp.path, strategy="fsdp", devices=2, plan_only=True, explain=True)
    assert "net.0.weight" in report


def test_each_strategy_shards_what_it_should(acc, exported):
    subject, devices = exported("llama"), 4
    weights = sum(parameter.nbytes for parameter in subject.model.parameters())
    # In units of the weights: they themselves, and AdamW's two moments.
    states = {"ddp": 3, "zero1": 1 + 2 / devices, "zero2": 1 + 2 / devices, "fsdp": 3 / devices}
    for strategy, state in states.items():
        plan = acc.plan(subject.path, strategy=strategy, devices=devices, batch_size=8)
        assert plan["state_bytes"] == pytest.approx(state * weights, rel=0.05), strategy
        assert plan["peak_bytes"] > plan["state_bytes"]
        assert plan["flops"] > 0
        if strategy == "ddp":
            ring = 2 * (devices - 1) / devices
            assert plan["traffic_bytes"] == pytest.approx(ring * weights, rel=0.05)


def test_memory_limit_is_the_plans_peak(acc, mlp):
    peak = acc.plan(mlp.path)["peak_bytes"]
    assert acc.plan(mlp.path, memory_limit=peak)["peak_bytes"] == peak
    with fails(INPUT_ERROR, "--memory-limit"):
        acc.compile(mlp.path, memory_limit=peak - 1)


def test_plan_needs_no_weights(acc, mlp):
    graph_alone = shutil.copy(mlp.path, acc.folder / "graph.onnx")
    assert acc.plan(graph_alone)["peak_bytes"] == acc.plan(mlp.path)["peak_bytes"]


@needs_cuda
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        *(
            (model, {"mixed_precision": precision})
            for model in MODELS
            for precision in ("no", "bf16")
        ),
        ("gpt2-dropout", {"mixed_precision": "bf16"}),
        ("gpt2", {"mixed_precision": "fp16", "mesh": "fsdp=2,pp=2", "offload": "params"}),
        ("llama", {"mixed_precision": "fp8", "recompute": "blocks"}),
    ],
    ids=str,
)
def test_every_kernel_assembles(acc, exported, model, flags):
    dumps = acc.folder / "dumps"
    flags = {"mesh": "fsdp=2", "batch_size": 8} | flags
    acc.compile(exported(model).path, target="cuda", arch="sm_90", dump_passes=dumps, **flags)
    kernels = sorted(dumps.glob("kernels/**/*.ptx"))
    assert kernels
    for kernel in kernels:
        acc.run("ptxas", "--gpu-name", "sm_90", "--warning-as-error", kernel, "-o", "kernel.cubin")


@needs_cuda
def test_cuda_program_without_a_gpu_says_what_to_do(acc, mlp):
    program = acc.compile(mlp.path, target="cuda", arch="sm_90", devices=1)
    acc.environment["CUDA_VISIBLE_DEVICES"] = ""
    with fails(INPUT_ERROR, "--target cpu"):
        acc.launch(program, mlp.data)
