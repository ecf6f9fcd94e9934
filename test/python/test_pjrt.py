"""The back end for PJRT plugins, through XLA's plugin for CPUs. Nothing here loads libtpu."""

import contextlib
import json
import signal
import socket

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch, assert_same_run, launch_epoch
from harness.script_runs import SCRIPTS, assert_same_output
from harness.script_sessions import agrees_with_pytorch, trained, work_of
from harness.subjects import Formula, export
from harness.tools import BIN, CPU_PLUGIN, INPUT_ERROR, RUN_ERROR, Acc, Run, fails

pytestmark = pytest.mark.skipif(not CPU_PLUGIN.exists(), reason="needs xla-cpu-pjrt")


@pytest.fixture
def acc(tmp_path):
    with contextlib.closing(Acc(tmp_path, "pjrt", [])) as tools:
        yield tools


def with_fault(acc, fault):
    acc.environment |= {"REAL_PLUGIN": str(CPU_PLUGIN), "PLUGIN_FAULT": fault}
    acc.environment["ACC_PJRT_PLUGIN"] = str(BIN.parent / "lib/faulty-plugin.so")


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("mlp", {"strategy": "ddp", "devices": 4, "mixed_precision": "fp16"}),
        ("gpt2", {"mesh": "fsdp=2,tp=2", "mixed_precision": "bf16", "recompute": "blocks"}),
        ("llama", {"mesh": "fsdp=2,cp=2", "optimizer": "adamw"}),
        ("bert", {"strategy": "zero2", "devices": 3, "grad_accum": 2}),
    ],
    ids=str,
)
def test_models_train_as_in_pytorch(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **flags)


def test_the_forms_of_rarer_ops(enable):
    def program():
        layers = nn.ModuleList(
            [
                nn.Conv2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2),
                nn.ConvTranspose2d(6, 4, 3, 2, 1, 1),
                nn.GRU(4, 5, batch_first=True, bidirectional=True),
            ]
        )

        def loss(x):
            y = F.max_pool2d(layers[1](layers[0](x)), 2).flatten(2).mT
            z = layers[2](y)[0].flip(1)[:, ::2].cumsum(1).topk(3).values
            return (z.atan() + z.erf() * (3 * z).trunc()).mean()

        return trained(layers, (loss(torch.randn(5, 4, 8, 10)) for _ in range(2)))

    agrees_with_pytorch(enable, program, devices=2, strategy="fsdp")


def test_dropout_has_the_masks_of_the_cpu(acc, exported):
    subject = exported("gpt2-dropout")
    flags = {"batch_size": 8, "optimizer": "sgd", "strategy": "fsdp"}
    got, wanted = (
        launch_epoch(acc, acc.compile(subject.path, **flags, **own), subject.data)
        for own in ({"devices": 3}, {"target": "cpu"})
    )
    assert_same_run(got, wanted, subject.model.state_dict())


def test_a_killed_run_resumes_with_the_same_bits(acc, background, mlp):
    program = acc.compile(mlp.path, strategy="fsdp", devices=4, batch_size=8)
    flags = {"steps": 1000, "checkpoint_every": 50}
    data, out = acc.save(mlp.data), acc.folder / "killed"
    job = background(acc.launch_command(program, data, out, **flags), out)
    job.wait_for(lambda: job.find_ranks(4) and (out / "checkpoints/step-50").exists())
    job.rank(2).send_signal(signal.SIGKILL)
    status, said = job.end()
    assert status == RUN_ERROR
    assert "rank 2 was killed" in said
    resumed = acc.launch(program, data, out=out, **flags)
    assert "Resuming" in acc.said
    assert resumed.outcome == acc.launch(program, data, **flags).outcome


def test_a_checkpoint_moves_between_back_ends(acc, mlp):
    on_cpu = acc.compile(mlp.path, target="cpu", batch_size=8)
    on_plugin = acc.compile(mlp.path, mesh="fsdp=2,tp=2", batch_size=8)
    out, flags = acc.folder / "moved", {"checkpoint_every": 2, "eval_data": acc.save(mlp.data)}
    for steps, program in [(2, on_cpu), (4, on_plugin), (6, on_cpu)]:
        acc.launch(program, mlp.data, out=out, steps=steps, **flags)
        assert ("Resuming" in acc.said) == (steps > 2)
    wanted = acc.launch(on_cpu, mlp.data, steps=6, eval_every=2, **flags)
    torch.testing.assert_close(Run(out).weights, wanted.weights)
    assert Run(out).steps[-1]["eval_loss"] == pytest.approx(wanted.steps[-1]["eval_loss"])


def test_a_tensor_of_many_pieces_comes_and_goes_whole(acc):
    weight = torch.randn(1100, 2000)
    model = Formula(lambda m, x: (x @ m.w).sum(), w=weight)
    subject = export(model, {"x": torch.ones(2, 1100)}, acc.folder)
    program = acc.compile(subject.path, devices=2, batch_size=2, optimizer="sgd")
    torch.testing.assert_close(acc.launch(program, subject.data, lr=1).weights["w"], weight - 2)


@pytest.mark.parametrize("name", ["accelerated", "tensors"])
def test_a_script(acc, name):
    command = "-n", 2, "--strategy", "fsdp", "--target", "pjrt", SCRIPTS / f"{name}.py"
    wanted = acc.run(BIN / "acc-launch", "-n", 1, "--target", "cpu", command[-1])
    assert_same_output(acc.run(BIN / "acc-launch", *command), wanted)


def test_varying_sizes_take_a_few_bounds(enable):
    enable(2)
    model = nn.Linear(4, 3)
    losses = (model(torch.randn(4, length, 4)).square().mean() for length in range(5, 200, 3))
    assert work_of(lambda: [x.item() for x in trained(model, losses)[0]])[1] <= 4


FOR_TPUS = """
import torch, torch_xla, torch_xla.core.xla_model as xm
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from acc.script.session import SESSION

def train(index):
    device = xm.xla_device()
    model = torch.nn.Linear(2, 1, bias=False).to(device)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    for x in MpDeviceLoader([torch.ones(4, 2)], device):
        model(x.to("xla")).sum().backward()
        xm.optimizer_step(optimizer)
        torch_xla.sync()
    xm.master_print(model.weight.tolist(), SESSION.engine.runner.machine.target)

torch_xla.launch(train)
"""


@pytest.mark.parametrize("how", [[], ["--tpu"], ["--config_file", "xla.yaml"]], ids=str)
def test_what_selects_tpus(acc, how):
    """Another plugin takes libtpu's place."""
    acc.environment["TPU_LIBRARY_PATH"] = acc.environment.pop("ACC_PJRT_PLUGIN")
    acc.environment["PYTHONPATH"] = str(acc.folder / "packages")
    (package := acc.folder / "packages/torch_xla").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('the real one would load libtpu')")
    (acc.folder / "xla.yaml").write_text("distributed_type: XLA\ndowncast_bf16: 'no'")
    (acc.folder / "train.py").write_text(FOR_TPUS)
    assert acc.run(BIN / "acc-launch", "-n", 2, *how, "train.py") == "[[-4.0, -4.0]] tpu\n"


def test_accelerates_main_function_is_called_once(acc):
    body = "import torch\ndef main(): print(len(torch.nn.Linear(2, 2)(torch.ones(2)).tolist()))\n"
    for ending in ("", "if __name__ == '__main__': main()", "main()"):
        (acc.folder / "train.py").write_text(body + ending)
        assert acc.run(BIN / "acc-launch", "--tpu", "-n", 1, "train.py") == "2\n"


@pytest.mark.parametrize("device", ["cuda", "xla"])
def test_autocast_is_for_the_plugins_devices(enable, device):
    enable(2)
    with torch.autocast(device, torch.bfloat16):
        assert nn.Linear(2, 2)(torch.ones(2, 2)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"strategy": "pp", "devices": 2}, "pipelines"),
        ({"offload": "optimizer"}, "--offload"),
        ({"mixed_precision": "fp8"}, "fp8"),
        ({"strategy": "auto"}, "--strategy auto"),
        ({"memory_limit": "1GiB"}, "--memory-limit"),
        ({"report": "plan.html"}, "--report"),
        ({"target": "cpu", "pjrt_plugin": "x.so"}, "is for --target pjrt"),
    ],
)
def test_what_it_lacks_is_refused(acc, mlp, flags, cause):
    with fails(INPUT_ERROR, cause):
        acc.compile(mlp.path, **flags)


def test_emitted_stablehlo_donates_the_state(acc, mlp):
    text = acc.run(BIN / "acc-compile", mlp.path, "--mesh", "fsdp=2,tp=2", "--emit", "stablehlo")
    assert text.count("tf.aliasing_output") == 3 * len(list(mlp.model.parameters()))
    assert "dense<[[0, 2], [1, 3]]>" in text
    assert "step." not in text


def test_a_plugins_faults_reach_the_user(acc, mlp):
    program = acc.compile(mlp.path, devices=2)
    largest, _ = max(mlp.model.named_parameters(), key=lambda x: x[1].numel())
    with_fault(acc, "full")
    with fails(RUN_ERROR, "ran out of memory", largest, "Used 20G", "--strategy fsdp"):
        acc.launch(program, mlp.data)
    with_fault(acc, "old")
    with fails(INPUT_ERROR, "version 0.40"):
        acc.launch(program, mlp.data)
    for plugin, cause in [("absent.so", "absent.so"), ("libm.so.6", "GetPjrtApi"), ("", "needs")]:
        acc.environment["ACC_PJRT_PLUGIN"] = plugin
        with fails(INPUT_ERROR, cause):
            acc.launch(program, mlp.data)


def test_a_step_is_reported_whatever_the_next_ones_launch_does(acc, mlp, tmp_path):
    program = acc.compile(mlp.path)
    with_fault(acc, "later")
    with fails(RUN_ERROR, "ran out of memory"):
        acc.launch(program, mlp.data, steps=3, out=tmp_path / "out")
    lines = (tmp_path / "out/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1]


def test_machines_meet_in_the_jobs_store(acc, background, mlp):
    """The CPU's plugin then knows nothing of the other machine, and the run says so."""
    with_fault(acc, "hosts")
    program, data = acc.compile(mlp.path, devices=2), acc.save(mlp.data)
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--num_machines", 2, "--main_process_ip", "127.0.0.1"]
        place += ["--main_process_port", free.getsockname()[1], "--machine_rank"]
    commands = [acc.launch_command(program, data, "out", [*place, rank]) for rank in (0, 1)]
    (status, first), (_, second) = [x.end() for x in [background(x, acc.folder) for x in commands]]
    assert "node 0 has met node 1" in first
    assert "node 1 has met node 0" in second
    assert status == INPUT_ERROR
    assert "does not see the devices of the other machines" in first
