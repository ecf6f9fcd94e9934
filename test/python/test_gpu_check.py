"""A first run checks the GPU and its libraries, and does without what they refuse or get wrong."""

import pytest
import torch
from torch import nn

from harness.attention import causal, masked, subject_of
from harness.parity import assert_agrees, assert_matches_pytorch, launch_epoch, train_in_pytorch
from harness.script_runs import assert_same_output, outcome_of
from harness.subjects import Formula, export_by_tracing
from harness.tools import BIN, INPUT_ERROR, RUN_ERROR, fails

BF16 = {"devices": 1, "mixed_precision": "bf16"}


@pytest.fixture
def acc(emulated):
    return emulated


def compile_mlp(acc, mlp, **flags):
    return acc.compile(mlp.path, batch_size=8, optimizer="sgd", **{"devices": 1} | flags)


@pytest.mark.parametrize(
    ("versions", "causes"),
    [
        ({"driver": 11080}, ["the driver supports 11.8"]),
        ({"cudnn": 90800, "nccl": 21403}, ["cuDNN 9.8.0 in /", "9.10.2 or later", "NCCL 2.14.3"]),
        ({"cublas": 120405}, ["cuBLASLt 12.4.5", "12.8.0 or later"]),
        ({"sm": 75}, ["GPU is sm_75, and acc needs sm_80"]),
    ],
    ids=["driver", "two", "cublas", "gpu"],
)
def test_what_is_too_old_is_named(acc, mlp, versions, causes):
    program = compile_mlp(acc, mlp)
    acc.emulate(**versions)
    with fails(INPUT_ERROR, *causes):
        acc.launch(program, mlp.data)
    assert causes[0] in acc.run(BIN / "acc-config", "env")


def test_the_verdict_is_kept_until_the_machine_changes(acc, mlp):
    program = compile_mlp(acc, mlp)
    checked = []
    for change in ({}, {}, {"cudnn": 91800}, {}):
        acc.emulate(**change)
        acc.launch(program, mlp.data, steps=1)
        checked.append("Checking Emulated GPU" in acc.said)
    assert checked == [True, False, True, False]


def convolving(folder):
    def loss(m, x):
        lines = m.line(m.image(x).flatten(2))
        return m.volume(lines.unflatten(2, (3, 1, 5))).cos().mean()

    torch.manual_seed(0)
    image = nn.Sequential(
        nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(1, 0)),
        nn.ConvTranspose2d(4, 6, 3, stride=(1, 2), groups=2),
    )
    line = nn.Conv1d(6, 3, 3, stride=3, dilation=2, padding=2, groups=3)
    model = Formula(loss, image=image, line=line, volume=nn.Conv3d(3, 2, 2, padding=1))
    return export_by_tracing(model, {"x": torch.randn(11, 3, 5, 5)}, folder)


@pytest.mark.parametrize("kind", ["matmul", "convolution", "attention"])
def test_a_library_call_that_is_wrong_is_decomposed(acc, mlp, kind):
    acc.emulate(fault=kind)
    if kind == "attention":
        assert_matches_pytorch(acc, subject_of(acc.folder, masked, length=24), **BF16)
    else:
        subject = mlp if kind == "matmul" else convolving(acc.folder)
        assert_matches_pytorch(acc, subject, mesh="pp=2" if kind == "matmul" else "fsdp=2")
    assert ": warning: cu" in acc.said
    assert f"), so {kind}/" in acc.said


SCRIPT = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.Flatten(), torch.nn.Linear(12, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    loss = model(torch.randn(4, 2, 6)).square().mean()
    loss.backward()
    optimizer.step()
    print(f"{loss.item():.5f}")
"""


def test_a_script_does_without_it_too(acc):
    acc.emulate(fault="matmul", gpus=2)
    script = acc.folder / "train.py"
    script.write_text(SCRIPT)
    assert_same_output(
        acc.run(BIN / "acc-launch", script), outcome_of(script, acc.folder / "python").printed
    )
    assert "acc: warning: cuBLASLt" in acc.said
    assert "acc: note: Checking Emulated GPU" in acc.said


def test_a_known_fault_counts_when_the_check_is_off(acc, mlp):
    acc.emulate(fault="matmul")
    program = compile_mlp(acc, mlp)
    checked = launch_epoch(acc, program, mlp.data)
    acc.environment["ACC_GPU_CHECK"] = "off"
    assert launch_epoch(acc, program, mlp.data).outcome == checked.outcome


def test_it_decomposes_without_a_cache(acc, mlp):
    acc.emulate(fault="matmul")
    acc.environment["ACC_CACHE_DIR"] = str(mlp.path / "under a file")
    assert_matches_pytorch(acc, mlp, devices=1)
    assert "specialises again; set ACC_CACHE_DIR" in acc.said


@pytest.mark.parametrize(
    ("part", "causes"),
    [
        ("kernel", ["kernel wrong", "runs in such a kernel"]),
        ("collective", ["NCCL gets all_reduce along dp wrong"]),
    ],
)
def test_anything_else_that_is_wrong_stops_the_run(acc, mlp, part, causes):
    acc.emulate(fault=part)
    program, out = compile_mlp(acc, mlp, devices=2), acc.new_path("out")
    with fails(RUN_ERROR, *causes):
        acc.launch(program, mlp.data, out=out)
    assert not (out / "model.safetensors").exists()


def test_what_cudnn_declines_is_decomposed(acc):
    acc.emulate(sm=100, cudnn=91002)
    assert_matches_pytorch(acc, subject_of(acc.folder, causal, length=24), **BF16)
    assert ": note: cuDNN 9.10.2 declines attention" in acc.said


@pytest.mark.parametrize("capability", [80, 100])
def test_an_executable_is_specialised_for_the_gpu_that_it_finds(acc, capability):
    acc.environment["ACC_GPU_CHECK"] = "off"
    subject = subject_of(acc.folder, masked, length=24)
    program = acc.compile(subject.path, batch_size=8, optimizer="sgd", **BF16)
    acc.emulate(sm=capability)
    run = launch_epoch(acc, program, subject.data)
    assert f"Specialising for --devices 1 --arch=sm_{capability}" in acc.said
    assert_agrees(run, subject.model.state_dict(), *train_in_pytorch(subject, "sgd", 8), "bf16")


def test_a_gpu_that_is_newer_than_the_compiler(acc, mlp):
    acc.emulate(sm=137)
    assert_matches_pytorch(acc, mlp, devices=1)


def test_without_a_compiler_it_runs_on_a_later_gpu_only(acc, mlp):
    program = compile_mlp(acc, mlp)
    acc.environment["ACC_COMPILE"] = "no-compiler"
    acc.emulate(sm=120)
    acc.launch(program, mlp.data, steps=1)
    assert "runs as compiled for sm_90" in acc.said
    acc.emulate(sm=80)
    with fails(INPUT_ERROR, "--arch sm_80"):
        acc.launch(program, mlp.data)


@pytest.mark.parametrize(
    ("capability", "gib", "name"),
    [(120, 32, "rtx5090"), (120, 95, "rtx-pro-6000"), (90, 140, "h200"), (87, 24, "a10")],
)
def test_the_planner_knows_the_gpu(acc, mlp, capability, gib, name):
    acc.emulate(sm=capability, bytes=gib << 30)
    assert acc.plan(mlp.path)["predicted"]["hardware"] == name


def test_acc_config_runs_the_whole_set(gpu):
    assert "The test passed" in gpu.run(BIN / "acc-config", "test")
    for kind in ("kernel scatter", "matmul/float16", "convolution/filter", "attention/128"):
        assert f"  passed  {kind}" in gpu.said
    assert f" checks, {gpu.said.count('  FAILED  ')} failed" in gpu.said
