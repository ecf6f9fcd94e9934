"""acc.enable() in this process: what runs where and how often, and what is refused."""

import copy
import gc
import inspect
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import accelerate
import psutil
import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import acc as package
from acc.script.execution import functions
from acc.script.graph import nodes
from acc.script.session import SESSION
from harness.script_sessions import Trainee, splits_of, work_of


def test_a_loop_is_one_call_whatever_its_numbers(enable):
    enable(2, "fsdp")
    trainee = Trainee()
    assert work_of(lambda: trainee.step(1.0)) == (1, 1)
    assert work_of(lambda: trainee.step(0.9)) == (1, 1)
    weight = trainee.model[0].weight.cell
    place = weight.node.remote.handle
    for number in (0.8, 0.7):
        trainee.optimizer.param_groups[0].update(lr=number, betas=(number, number))
        assert work_of(lambda number=number: trainee.step(number)) == (1, 0)
    assert weight.node.remote.handle == place
    assert splits_of(weight.node.remote) == (("fsdp", 0, 3),)
    scores = trainee.scores.cell.node
    assert scores.host is None, "the outputs were gathered"
    assert splits_of(scores.remote) == (("fsdp", 0, 4),)


def test_an_early_read_learns_to_compute_the_gradients_along(enable):
    trainee = Trainee(nn.BatchNorm1d(6))
    plain = copy.deepcopy(trainee)
    wanted = [plain.step() for _ in range(3)]
    enable(2)
    assert [trainee.step(reads_early=True) for _ in range(3)] == pytest.approx(wanted, rel=1e-4)
    loss = trainee.loss() * 1.0
    for _ in range(2):
        assert loss.isfinite()
        loss.backward()
        is_ready = not trainee.model[0].weight.grad.cell.node.inputs[0].pending
        trainee.optimizer.zero_grad()
        loss = trainee.loss() * 1.0
    assert is_ready


def test_a_factory_keeps_requires_grad(enable):
    def gradients():
        torch.manual_seed(0)
        y = nn.Linear(3, 2)(torch.randn(4, 3))
        made = [
            torch.zeros_like(y, requires_grad=True),
            torch.randn_like(y, requires_grad=True),
            y.new_ones(2, requires_grad=True),
        ]
        (y + sum(made)).square().sum().backward()
        return [number for x in made for number in x.grad.flatten().tolist()]

    wanted = gradients()
    enable(2)
    assert gradients() == pytest.approx(wanted, rel=1e-4)


def test_dropout_is_the_same_in_the_backward_pass_and_on_any_mesh(enable):
    masks = []
    for devices in (1, 3):
        enable(devices)
        torch.manual_seed(1)
        x = torch.ones(16, 16, requires_grad=True)
        first, second = F.dropout(x), F.dropout(x)
        masks.append(first.tolist())
        first.sum().backward()
        assert x.grad.tolist() == masks[-1] != second.tolist()
        assert 0.7 < first.mean() < 1.3
    assert masks[0] == masks[1]


def test_training_goes_on_across_enabling_and_disabling(enable):
    trainee = Trainee()
    plain = copy.deepcopy(trainee)
    wanted = [plain.step() for _ in range(4)]
    losses = [trainee.step()]
    for devices, strategy in ((2, "fsdp"), (3, "zero1")):
        enable(devices, strategy)
        losses.append(trainee.step())
        assert SESSION.engine.runner.machine.devices == devices
    view = trainee.model[0].weight.data[1]
    package.disable()
    losses.append(trainee.step())
    assert losses == pytest.approx(wanted, rel=1e-4)
    assert type(trainee.model[0].weight) is nn.Parameter
    assert torch.equal(view, trainee.model[0].weight[1])


def test_cuda_names_the_ranks_and_autocast_their_precision(enable, acc):
    trainee = Trainee()
    exact = trainee.loss().item()
    enable(2)
    trainee.model.cuda().to("cuda:0")
    trainee.x = (trainee.x.cuda() + torch.zeros(1, device="cuda")).to(torch.device("cuda"))
    with torch.autocast(acc.target, torch.bfloat16):
        narrow = trainee.loss().item()
    assert trainee.scores.dtype == torch.bfloat16
    assert 1e-6 < abs(narrow - exact) < 2e-2
    enable(2, mixed_precision="no")
    with torch.autocast(acc.target, torch.bfloat16):
        assert trainee.loss().item() == pytest.approx(exact, abs=1e-6)


def test_options_set_in_code_yield_to_flags(enable, tmp_path):
    enable()
    accelerate.Accelerator(fsdp_plugin=accelerate.FullyShardedDataParallelPlugin())
    assert SESSION.engine.runner.machine.strategy == "fsdp"
    hf.TrainingArguments(tmp_path, deepspeed={"zero_optimization": {"stage": 1}})
    assert SESSION.engine.runner.machine.strategy == "zero1"
    seen = []
    accelerate.notebook_launcher(
        lambda x: seen.append((x, SESSION.engine.runner.machine.devices)), [5], 3
    )
    assert seen == [(5, 3)]

    enable(2, "ddp")
    plugin = accelerate.DeepSpeedPlugin(
        zero_stage=2, gradient_accumulation_steps=2, gradient_clipping=0.01
    )
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
    assert (SESSION.engine.runner.machine.strategy, accelerator.gradient_accumulation_steps) == (
        "ddp",
        2,
    )
    trainee = Trainee()
    accelerator.prepare(trainee.model)
    accelerator.backward(trainee.loss())
    trainee.optimizer.step()
    norm = nn.utils.get_total_norm([x.grad for x in trainee.model.parameters()])
    assert norm.item() == pytest.approx(0.01, rel=1e-3)


def test_small_batches_and_other_optimizers_are_pointed_out(enable, capsys):
    enable(3)
    trainee = Trainee()
    trainee.x, trainee.labels = trainee.x[:2], trainee.labels[:2]
    trainee.optimizer = torch.optim.RMSprop(trainee.model.parameters())
    trainee.step()
    said = capsys.readouterr().err
    assert "a batch of 2 is too small to occupy 3 devices" in said
    assert "RMSprop is recorded op by op" in said


def test_check_finds_a_wrong_gradient(enable, monkeypatch):
    enable(2, check=True)
    trainee = Trainee(nn.Dropout())
    trainee.step()
    monkeypatch.setattr(nodes.DETACH, "op", "alias")
    other = Trainee()
    scores = other.model(other.x)
    with pytest.raises(package.AccError, match=r"the gradient of \d\.\w+ differs"):
        (scores * scores.detach()).sum().backward()


REFUSED = {
    "no back end for MPS": lambda model, x: model.to("mps"),
    "no back end for XPU": lambda model, x: x.to("xpu"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_line(enable, cause):
    enable(2)
    line = inspect.getsourcelines(REFUSED[cause])[1]
    with pytest.raises(package.CaptureError, match=f"^{__file__}:{line}: .*{cause}.*; "):
        REFUSED[cause](nn.Linear(3, 3), torch.ones(3, 3))


def test_replicas_in_other_processes_are_refused(enable, monkeypatch):
    enable(2)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    replica = types.SimpleNamespace(process_group=None)
    with pytest.raises(package.CaptureError, match="among 2 processes"):
        nn.parallel.DistributedDataParallel.forward(replica, torch.ones(2))


def test_bad_index_is_an_index_error_and_the_run_goes_on(enable):
    enable(2)
    table = nn.Embedding(4, 2)
    before = table.weight.tolist()
    with pytest.raises(IndexError, match=rf"{__file__}:.* out of range \[0, 3\]"):
        table(torch.tensor([1, 4]))
    with pytest.raises(IndexError, match="3"):
        table(torch.tensor([1, 4]) + table.weight.sum().long() * 0).sum().item()
    assert table(torch.arange(4)).tolist() == before


def test_micro_batches_leave_the_outputs_on_the_devices(enable):
    trainee = Trainee()
    trainee.x, trainee.labels = trainee.x[:7], trainee.labels[:7]
    plain = copy.deepcopy(trainee)
    wanted = [plain.step(), plain.step()]
    enable(2, "fsdp", grad_accum=2)
    assert [trainee.step(), trainee.step()] == pytest.approx(wanted, rel=1e-4)
    assert splits_of(trainee.scores.cell.node.remote.resident) == (("fsdp", 1, 2),)
    torch.testing.assert_close(trainee.scores.copied(), plain.scores.detach())


def test_features_that_a_model_made_serve_as_data(enable):
    enable(2)
    trainee = Trainee()
    with torch.inference_mode():
        trainee.model(trainee.x)
    with torch.no_grad():
        features = nn.Linear(3, 4)(torch.randn(32, 3))

    def step_on(start):
        trainee.x = features[start : start + 8]
        return work_of(trainee.step)

    assert [step_on(start) for start in (0, 8, 16)] == [(1, 1), (1, 0), (1, 0)]
    wanted = features.tolist()
    loader = DataLoader(TensorDataset(features), 32, num_workers=1, multiprocessing_context="fork")
    assert next(iter(loader))[0].tolist() == wanted


def test_copies_are_saved_apart_and_ties_together(enable, tmp_path):
    enable(2, "fsdp")
    trainee = Trainee()
    trainee.step()
    weight = trainee.model[0].weight.detach()
    torch.save([weight, weight.detach(), weight.clone()], tmp_path / "saved")
    first, tied, copied = torch.load(tmp_path / "saved")
    assert first.data_ptr() == tied.data_ptr() != copied.data_ptr()
    assert first.tolist() == copied.tolist() == weight.tolist()


def test_a_used_up_loss_is_not_taken_for_a_constant(enable):
    enable(2)
    trainee = Trainee()
    first = trainee.loss()
    first.backward()
    assert first.item() > 0
    with pytest.raises(RuntimeError, match="a second time"):
        (2 * first + trainee.loss()).backward()


def test_running_totals_hold_no_earlier_steps(enable):
    enable(2)
    trainee, in_place, rebound, counts = Trainee(), 0, 0, []
    for _ in range(12):
        loss = trainee.loss()
        loss.backward()
        trainee.optimizer.step()
        in_place += loss
        rebound = rebound + loss.detach()
        counts.append(sum(type(x) is nodes.Node for x in gc.get_objects()))
    assert counts[-1] <= counts[5]
    assert in_place.item() == rebound.item() > 0


def test_batch_is_found_behind_time(enable):
    enable(2)
    states, _ = nn.GRU(3, 5)(torch.randn(3, 4, 3))
    SESSION.engine.synchronize()
    assert splits_of(states.cell.node.remote) == (("dp", 1, 2),)


def test_a_second_call_starts_before_the_first_has_ended(enable):
    enable(2)
    trainee, losses = Trainee(), []
    for _ in range(4):
        losses.append(trainee.loss())
        losses[-1].backward()
        trainee.optimizer.step()
    SESSION.engine.flush()
    under_way = [bool(loss.cell.node.remote.call.function) for loss in losses]
    assert under_way == [False, False, True, True]


def test_functions_that_are_no_longer_called_are_unloaded(enable, monkeypatch):
    monkeypatch.setattr(functions, "MOST_FUNCTIONS", 3)
    enable(2)
    layer = nn.Linear(2, 2)
    with torch.no_grad():
        sums = [
            layer(torch.ones([2] * rank)).view(-1, 2).tolist()[0] for rank in (1, 2, 3, 4, 5, 1)
        ]
    assert len(SESSION.engine.runner.devices._loaded) == 3
    assert sums == [pytest.approx(sums[0])] * 6


def test_one_compiler_serves_the_whole_script(enable):
    def compilers():
        return {x.pid for x in psutil.Process().children() if x.name() == "acc-compile"}

    enable(2)
    first = compilers()
    Trainee().step()
    assert len(first) == 1
    assert compilers() == first
    package.disable()
    assert not compilers()


def test_narrow_copies_follow_every_change_of_a_weight(enable):
    def losses(trainee):
        found = []
        for turn in range(6):
            with torch.autocast("cpu", torch.bfloat16):
                found.append(trainee.step())
            with torch.no_grad():
                if turn == 2:
                    trainee.model[0].weight.mul_(-2)
                if turn == 4:
                    trainee.model[2].weight.copy_(torch.eye(5, 6))
        return found

    trainee = Trainee()
    trainee.optimizer = torch.optim.SGD(trainee.model.parameters(), 0.5)
    wanted = losses(copy.deepcopy(trainee))
    enable(2)
    assert losses(trainee) == pytest.approx(wanted, rel=1e-2)


def test_a_config_in_code_is_read_like_a_file(enable, tmp_path, capsys):
    enable(2)
    zero = {"stage": 3, "offload_param": {"device": "nvme"}, "overlap_com": True}
    config = {"zero_optimization": zero, "gradient_clipping": 0, "gradient_accumulation_steps": 3}
    arguments = hf.TrainingArguments(tmp_path, deepspeed=config)
    assert (arguments.max_grad_norm, arguments.gradient_accumulation_steps) == (0, 3)
    assert SESSION.engine.runner.settings.values["--offload"] == "params"
    said = capsys.readouterr().err
    assert "without an nvme_path" in said
    assert "did you mean 'overlap_comm'" in said


def test_offloaded_state_lies_in_the_folder(enable, tmp_path):
    trainee = Trainee()
    enable(2, offload="params", offload_dir=tmp_path / "disk")
    trainee.step()
    SESSION.engine.runner.wait()
    files = [
        x
        for rank in psutil.Process().children(True)
        for x in Path(f"/proc/{rank.pid}/fd").iterdir()
    ]
    sizes = [x.stat().st_size for x in files if x.readlink().parent == tmp_path / "disk"]
    assert len(sizes) == 2
    assert all(sizes)


def test_another_thread_reads_while_the_loop_goes_on(enable):
    def losses(trainee):
        with ThreadPoolExecutor(1) as logger:
            read = []
            for _ in range(100):
                loss = trainee.loss()
                loss.backward()
                trainee.optimizer.step()
                trainee.optimizer.zero_grad()
                read.append(logger.submit(float, loss.detach()))
        return [future.result() for future in read]

    trainee = Trainee()
    trainee.optimizer = torch.optim.SGD(trainee.model.parameters(), 0.1)
    wanted = losses(copy.deepcopy(trainee))
    enable(2)
    assert losses(trainee) == pytest.approx(wanted, rel=1e-4)
