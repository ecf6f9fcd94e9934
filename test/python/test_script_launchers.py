"""A script gives the result of the launcher that it was written for."""

import copy
import itertools
import json
import os
import random
import re
import socket
import sys

import accelerate
import pytest
import torch
import torch.distributed as dist
import transformers
from accelerate.data_loader import BatchSamplerShard
from torch import nn
from torch.utils.data import BatchSampler, DataLoader

import acc as package
from acc.script.integrations.deepspeed import Schedule
from acc.script.integrations.huggingface.batches import joined_batches
from acc.script.session import SESSION
from harness.script_runs import SCRIPTS, assert_same_output
from harness.tools import BIN


def under_torchrun(acc, processes, script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]]
    acc.environment["GLOO_SOCKET_IFNAME"] = "lo"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", processes]
    place += ["--redirects", "1:1", "--log-dir", "logs"]  # Gloo's greetings would mingle.
    return re.sub(r"\[Gloo\].*\n", "", acc.run(*torchrun, *place, script))


def launch(acc, *words):
    return acc.run(BIN / "acc-launch", "--target", acc.target, "--share-gpu", *words)


@pytest.mark.parametrize(
    ("name", "rows"), [("processes", "8 rows,"), ("trainer_processes", "8 rows, in 2")]
)
def test_accelerates_count_gives_accelerates_run(acc, name, rows):
    script = SCRIPTS / f"{name}.py"
    wanted = under_torchrun(acc, 2, script)
    assert_same_output(launch(acc, "--num_processes", 2, "--strategy", "fsdp", script), wanted)
    assert acc.said.count("a step has") == acc.said.count(f"a step has {rows}") == 1


def test_losses_are_averaged_over_accelerates_processes(acc):
    script = SCRIPTS / "summed_losses.py"
    wanted = under_torchrun(acc, 2, script)
    assert_same_output(launch(acc, "--num_processes", 2, script), wanted)
    accumulated = launch(acc, "--num_processes", 2, "--grad-accum", 2, script, "mixed")
    assert_same_output(accumulated, wanted[wanted.index("mixed") :])


def test_a_script_for_torchrun_gives_its_run_on_one_process(acc):
    wanted = under_torchrun(acc, 1, SCRIPTS / "wrappers.py")
    assert_same_output(launch(acc, "-n", 2, SCRIPTS / "wrappers.py"), wanted)


FILE = "distributed_type: MULTI_CPU\nnum_processes: 4\n"


@pytest.mark.parametrize(
    ("flags", "file", "count"),
    [
        ("-n 4", "", None),
        ("--devices 4", "", None),
        ("--num_processes 4", "", "4"),
        ("--num-processes=4 --mesh fsdp=2,tp=2", "", "4"),
        ("--num_processes 4 --parallelism_config_tp_size 2", "", "2"),
        ("--num_processes 4 --batch global", "", None),
        ("--use_fsdp", "", "all"),
        ("", FILE, "4"),
        ("-n 2", FILE, None),
        ("", "# Written by acc-config, in Accelerate's format.\n" + FILE, None),
        ("--num_processes 2", "# Written by acc-config, in Accelerate's format.\n" + FILE, "2"),
    ],
)
def test_whose_words_count_the_processes(acc, flags, file, count):
    (acc.folder / "config.yaml").write_text(file)
    (acc.folder / "train.py").touch()
    (python := acc.folder / "python").write_text("#!/bin/sh\necho ${ACC_PROCESSES:-None}")
    python.chmod(0o755)
    acc.environment["ACC_PYTHON"] = str(python)
    config = ["--config_file", "config.yaml"] if file else []
    assert acc.run(BIN / "acc-launch", *flags.split(), *config, "train.py") == f"{count}\n"


def test_joined_batches_are_those_of_all_shards():
    draw = random.Random(0)
    for _ in range(500):
        count, split, even, drop = draw.randint(2, 4), *(draw.random() < 0.5 for _ in range(3))
        batches = BatchSampler(range(draw.randint(1, 40)), count * draw.randint(1, 3), drop)
        shards = [BatchSamplerShard(batches, count, x, split, even) for x in range(count)]
        steps = itertools.zip_longest(*(map(list, x) for x in shards), fillvalue=[])
        assert list(joined_batches(shards[0])) == [sum(x, []) for x in steps]  # noqa: RUF017


def test_a_notebooks_processes_have_a_batch_each(enable):
    def train():
        accelerator = accelerate.Accelerator()
        loader = accelerator.prepare(DataLoader(range(12), 2))
        seen.append((accelerator.num_processes, [len(x) for x in loader]))

    seen = []
    enable()
    accelerate.notebook_launcher(train, num_processes=3)
    train()
    assert seen == [(3, [6, 6]), (1, [2] * 6)]


def test_the_flag_multiplies_any_loaders_batch(enable):
    enable(2, batch="per-device")
    assert [x.tolist() for x in DataLoader(range(5), 2)] == [[0, 1, 2, 3], [4]]
    assert len(DataLoader(range(7), 2, drop_last=True)) == 1


def test_data_that_a_script_divides_is_not_lost_unnoticed(enable, capsys):
    import datasets

    enable(2, batch="per-device")
    accelerator, data = accelerate.Accelerator(), datasets.Dataset.from_dict({"x": range(12)})
    with pytest.raises(package.CaptureError, match="first of 2 processes"):
        data.shard(accelerator.num_processes, accelerator.process_index)
    with pytest.raises(package.CaptureError, match="--batch global"):
        datasets.distributed.split_dataset_by_node(data, rank=0, world_size=2)
    assert len(data.shard(3, 0)) == 4

    config = accelerate.DataLoaderConfiguration(dispatch_batches=False)
    files = DataLoader(data.to_iterable_dataset(num_shards=4), 3)
    loader = accelerate.Accelerator(dataloader_config=config).prepare(files)
    assert [x["x"].tolist() for x in loader] == [[0, 1, 2, 6, 7, 8], [3, 4, 5, 9, 10, 11]]
    accelerator.backward(nn.Linear(2, 1)(torch.ones(2, 2)).mean())
    assert "no prepared DataLoader" in capsys.readouterr().err


def test_a_batch_that_does_not_fit_is_made_smaller(enable):
    @accelerate.find_executable_batch_size(starting_batch_size=4096)
    def train(rows):
        model = nn.Sequential(nn.Linear(2, 2048), nn.GELU(), nn.Linear(2048, 1))
        model(torch.ones(rows, 2)).sum().backward()
        model[0].bias.grad.tolist()
        return rows

    enable(1, memory_limit="48MiB")
    assert 1000 < train() < 4096


def test_a_function_that_failed_gives_its_room_back(enable):
    def train(rows):
        model = nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1))
        model(torch.ones(rows, 1024)).sum().backward()
        return model[0].bias.grad.tolist()

    enable(1, memory_limit="32MiB")
    failures = 0
    for rows in range(3600, 0, -200):
        try:
            train(rows)
            break
        except torch.OutOfMemoryError:
            failures += 1
    assert 2 < failures < 15


def test_deepspeeds_blocks_make_the_optimizer_and_the_schedule(enable):
    config = {
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.8, 0.9]}},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": dict.fromkeys(
                ["warmup_max_lr", "warmup_num_steps", "total_num_steps"], "auto"
            )
            | {"warmup_type": "linear"},
        },
        "zero_optimization": {"stage": 2},
    }
    enable(2)
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=json.loads(json.dumps(config)))
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
    assert "optimizer" in accelerator.state.deepspeed_plugin.deepspeed_config
    model = nn.Linear(2, 1)
    optimizer = accelerate.utils.DummyOptim(model.parameters(), lr=0.5)
    schedule = accelerate.utils.DummyScheduler(optimizer, total_num_steps=6, warmup_num_steps=2)
    model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
    rates = []
    for _ in range(6):
        rates += schedule.get_last_lr()
        accelerator.backward(model(torch.ones(2, 2)).sum())
        optimizer.step()
        schedule.step()
    assert rates == [0, 0, 0.25, 0.5, 0.375, 0.25]
    assert [optimizer.defaults[x] for x in ("betas", "weight_decay")] == [(0.8, 0.9), 0]


@pytest.mark.parametrize(
    ("kind", "given", "rates"),
    [
        ("WarmupLR", {"warmup_min_lr": 0.2}, [0.2, 0.2, 0.6, 0.83399, 1, 1, 1]),
        (
            "WarmupCosineLR",
            {"total_num_steps": 6, "cos_min_ratio": 0.1},
            [0, 0, 0.5, 0.79248, 1, 0.55, 0.1],
        ),
    ],
)
def test_deepspeeds_curves(kind, given, rates):
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1.0)
    schedule = Schedule(optimizer, kind, given | {"warmup_num_steps": 4})
    for rate in rates:
        assert schedule.get_last_lr() == [pytest.approx(rate, abs=1e-5)]
        optimizer.step()
        schedule.step()


def test_the_trainer_takes_deepspeeds_blocks_flash_attention_and_liger(enable, tmp_path):
    enable(2)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="flash_attention_2"
    )
    blocks = {
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "weight_decay": "auto"}},
        "scheduler": {
            "type": "WarmupLR",
            "params": {"warmup_num_steps": 2, "warmup_max_lr": "auto"},
        },
    }
    arguments = transformers.TrainingArguments(
        tmp_path, deepspeed=blocks, use_liger_kernel=True, learning_rate=0.1, weight_decay=0.3,
        max_steps=3, logging_steps=1, save_strategy="no",
    )  # fmt: skip
    rows = [dict.fromkeys(["input_ids", "labels"], torch.arange(4))] * 8
    (trainer := transformers.Trainer(model, arguments, train_dataset=rows)).train()
    assert [x["learning_rate"] for x in trainer.state.log_history[:3]] == [0, 0, 0.1]
    assert [x["weight_decay"] for x in trainer.optimizer.param_groups] == [0.3]


@pytest.fixture
def world(enable):
    enable(2)
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    yield
    dist.destroy_process_group()


def step(model, optimizer):
    torch.manual_seed(1)
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def test_the_fsdp_wrapper_chooses_the_strategy_and_keeps_the_names(world):
    from torch.distributed import fsdp

    plain = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model = fsdp.FullyShardedDataParallel(
        nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)),
        sharding_strategy=fsdp.ShardingStrategy.SHARD_GRAD_OP,
        device_id=torch.cuda.current_device(),
    )
    assert (SESSION.engine.runner.machine.strategy, dist.get_backend()) == ("zero2", "nccl")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    step(model, optimizer)
    step(plain, torch.optim.SGD(plain.parameters(), 0.1))
    with model.state_dict_type(model, fsdp.StateDictType.FULL_STATE_DICT):
        torch.testing.assert_close(model.state_dict(), plain.state_dict())
        saved = model.optim_state_dict(model, optimizer)
    assert list(saved["state"]) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    model.load_state_dict(plain.state_dict())
    optimizer.load_state_dict(model.optim_state_dict_to_load(model, optimizer, saved))
    assert len(optimizer.state) == 4


def test_a_policy_chooses_the_precision(world):
    from torch.distributed import fsdp

    fsdp.fully_shard(nn.Linear(4, 4), mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16))
    used = SESSION.engine.runner.settings.values
    assert (used["--strategy"], used["--mixed-precision"]) == ("fsdp", "bf16")


def test_a_scripts_own_communication_hook_is_refused(world):
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4), device_ids=[0])
    with pytest.raises(package.CaptureError, match="would never be called"):
        model.register_comm_hook(None, lambda state, bucket: None)


@pytest.mark.parametrize(
    ("strategy", "is_manual"), [("ddp", False), ("fsdp", False), ("ddp", True)]
)
def test_lightnings_devices_become_the_ranks(enable, strategy, is_manual, monkeypatch):
    import pytorch_lightning as lightning

    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning leaves its ranks there.

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.automatic_optimization = copy.deepcopy(plain), not is_manual

        def training_step(self, x):
            loss = self.layer(x).square().mean(1).sum()
            if is_manual:
                self.optimizers().zero_grad()
                self.manual_backward(loss)
                self.optimizers().step()
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05 * self.trainer.world_size)

    enable()
    plain, data = nn.Linear(4, 2), torch.randn(48, 4)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=1,
        use_distributed_sampler=False,
        accumulate_grad_batches=1 if is_manual else 6,
        **quiet,
    )
    trainer.fit(task := Task(), DataLoader(data, rows := 12 if is_manual else 2))
    machine = SESSION.engine.runner.machine
    assert (machine.devices, machine.strategy, trainer.global_step) == (2, strategy, 2)
    package.disable()
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)
    for x in data.split(24):
        optimizer.zero_grad()
        torch.stack([plain(own).square().mean(1).sum() for own in x.split(rows)]).mean().backward()
        optimizer.step()
    torch.testing.assert_close(task.layer.state_dict(), plain.state_dict())
    if dist.is_initialized():
        dist.destroy_process_group()
