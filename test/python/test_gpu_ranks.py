"""Several GPUs: which rank gets which, and what NCCL needs."""

import json
import subprocess

import pytest

from harness.parity import launch_epoch
from harness.script_runs import assert_same_output, outcome_of
from harness.tools import BIN, HANG_SECONDS, INPUT_ERROR, Run, words


@pytest.fixture
def acc(emulated):
    emulated.emulate(gpus=4)
    return emulated


def srun(acc, mlp, out, *of_tasks):
    """Each task has variables of its own. Returns the statuses, and what the tasks said."""
    program = acc.compile(mlp.path, devices=2, batch_size=8)
    command = [program, *words({"data": acc.save(mlp.data), "out": out})]
    common = acc.environment | {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
    common |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2"}
    tasks = []
    for number, own in enumerate(of_tasks):
        acc.environment = common | own | {"SLURM_PROCID": str(number)}
        tasks.append(acc.start(*command, stderr=subprocess.PIPE))
    said = "".join(task.communicate(timeout=HANG_SECONDS)[1] for task in tasks)
    return [task.returncode for task in tasks], said


@pytest.mark.parametrize("hidden_by", ["CUDA_VISIBLE_DEVICES", "ACC_EMULATED_CGROUP"])
@pytest.mark.parametrize("may_share", ["0", "1"])
def test_each_task_sees_only_its_own_gpu(acc, mlp, hidden_by, may_share):
    acc.environment |= {"ACC_SHARE_GPU": may_share, "NCCL_DEBUG": "INFO"}
    run = Run(acc.new_path("out"))
    statuses, said = srun(acc, mlp, run.out, {hidden_by: "2"}, {hidden_by: "3"})
    assert statuses == [0, 0], said
    assert run.column("step") == [1, 2, 3, 4]
    is_walled_off = hidden_by == "ACC_EMULATED_CGROUP"
    assert said.count("via SHM" if is_walled_off else "via P2P") == 2
    assert ("not NVLink" in said) == is_walled_off


def test_tasks_on_one_gpu_are_refused(acc, mlp):
    statuses, said = srun(acc, mlp, acc.new_path("out"), *[{"CUDA_VISIBLE_DEVICES": "1"}] * 2)
    assert statuses[0] == INPUT_ERROR
    assert "ranks 0 and 1 have the same GPU" in said


def test_ranks_may_have_different_libraries(acc, mlp):
    statuses, said = srun(acc, mlp, acc.new_path("out"), {}, {"ACC_EMULATED_CUBLAS": "120900"})
    assert statuses == [0, 0], said


def test_each_task_checks_the_gpu_that_it_sees(acc, mlp):
    older = {"CUDA_VISIBLE_DEVICES": "1", "ACC_EMULATED_SM": "80"}
    statuses, said = srun(acc, mlp, acc.new_path("out"), {"CUDA_VISIBLE_DEVICES": "0"}, older)
    assert statuses[1] == INPUT_ERROR
    assert "compile again with --arch sm_80" in said


def test_sums_over_a_switch_repeat(acc, mlp):
    program = acc.compile(mlp.path, devices=3, batch_size=8, optimizer="sgd")
    first, second = (launch_epoch(acc, program, mlp.data).outcome for _ in range(2))
    assert first == second


def test_the_plan_has_room_for_each_communicator(acc, mlp):
    plan_path = acc.folder / "plan.json"
    program = acc.compile(mlp.path, mesh="dp=2,tp=2", batch_size=8, explain_json=plan_path)
    acc.emulate(bytes=json.loads(plan_path.read_text())["peak_bytes"] + 4096)
    assert acc.launch(program, mlp.data, steps=1).column("step") == [1]


def assert_same_under(acc, source, *flags):
    script = acc.folder / "train.py"
    script.write_text("import torch\nfrom torch import nn\ntorch.manual_seed(0)\n" + source)
    got = acc.run(BIN / "acc-launch", *flags, script)
    assert_same_output(got, outcome_of(script, acc.folder / "python").printed)


# In turn: a step in which the stages do alike, and one with a convolution on one stage. Only the
# last stage's part of the kept results lies somewhere new in every step.
UNEVEN_STAGES = """
body = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))
head = nn.Conv1d(2, 2, 5)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)
kept = []
for step in range(6):
    kept.append(body(torch.randn(64, 32)))
    loss = (head(kept[-1].view(-1, 2, 16)) if step % 2 else kept[-1]).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"{loss.item():.5f}")
"""


def test_all_ranks_of_a_script_capture_alike(acc):
    assert_same_under(acc, UNEVEN_STAGES, "-n", 2, "--strategy", "pp")


def test_a_script_leaves_room_for_its_communicators(acc):
    acc.emulate(bytes=4 << 30)
    assert_same_under(acc, UNEVEN_STAGES, "--mesh", "dp=2,tp=2")


PRODUCT_OF_STATE = """
class Merged(nn.Linear):
    def forward(self):
        return self.weight @ self.weight
layer = Merged(300, 300)
with torch.no_grad():
    merged = layer()
    print(f"{merged.numpy()[3, 5]:.5f} {layer.weight.sum().item():.5f}")
"""


def test_a_script_warms_up_on_tensors_that_do_not_overlap(acc):
    assert_same_under(acc, PRODUCT_OF_STATE, "-n", 1)
