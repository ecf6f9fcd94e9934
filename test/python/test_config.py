"""Accelerate's and DeepSpeed's files and flags, and acc-config."""

import json
import math
import random
import subprocess
import sys

import pytest

from harness.tools import BIN, INPUT_ERROR, RUN_ERROR, fails

FSDP = """\
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_processes: 4
same_network: true
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
"""
NVME = {"device": "nvme", "nvme_path": "/local/nvme"}
BATCH = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 4}


@pytest.fixture
def acc(acc):
    """What a file leaves open depends on the machine, and only the CPU's defaults are fixed."""
    acc.target = "cpu"
    acc.environment["CUDA_VISIBLE_DEVICES"] = ""
    return acc


@pytest.fixture
def write(acc):
    """Saves text as YAML, and a dictionary as JSON."""

    def save(content):
        is_json = isinstance(content, dict)
        path = acc.new_path("config", ".json" if is_json else ".yaml")
        path.write_bytes((json.dumps(content) if is_json else content).encode())
        return path

    return save


def said(acc, tool, *words, answers=""):
    """All that a tool prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with acc.start(BIN / tool, *words, **pipes) as process:
        output = process.communicate(answers)[0]
    assert process.returncode == 0, output
    return output


def assert_has(plan, **wanted):
    assert {name: plan[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("distributed_type: NO\nmixed_precision: no", {"devices": 1, "mixed_precision": "no"}),
        ("distributed_type: MULTI_CPU\nnum_processes: 3", {"strategy": "ddp", "devices": 3}),
        (FSDP, {"strategy": "fsdp", "devices": 4, "mixed_precision": "bf16"}),
        (FSDP + "  fsdp_reshard_after_forward: false", {"strategy": "zero2"}),
        (FSDP + "  sharding_strategy: HYBRID_SHARD", {"mesh": {"dp": 2, "fsdp": 2}}),
        (FSDP + "  fsdp_sharding_strategy: 3", {"strategy": "ddp"}),
        (
            FSDP + "parallelism_config: {dp_shard_size: 2, tp_size: 2}",
            {"mesh": {"fsdp": 2, "tp": 2}},
        ),
        (FSDP + "parallelism_config: {cp_size: 4}", {"mesh": {"cp": 4}}),
        (
            "distributed_type: DEEPSPEED\nnum_processes: 4\nparallelism_config: {sp_size: 2}",
            {"mesh": {"dp": 2, "cp": 2}},
        ),
        ({"sequence_parallel_size": 2}, {"mesh": {"cp": 2}}),
        (
            {"zero_optimization": {"stage": 3, "offload_param": NVME}},
            {"offload": "params", "offload_dir": "/local/nvme"},
        ),
        ("distributed_type: DEEPSPEED", {"strategy": "zero2"}),
        (
            "distributed_type: MEGATRON_LM\nnum_processes: 4\n"
            "megatron_lm_config: {tp_degree: 2, use_distributed_optimizer: true}",
            {"strategy": "zero1", "mesh": {"dp": 2, "tp": 2}},
        ),
        ("distributed_type: 'NO'\ndeepspeed_config: {deepspeed_config_file: a}", {"devices": 1}),
        (
            {"zero_optimization": {"stage": 1}, "bf16": {"enabled": True}},
            {"strategy": "zero1", "mixed_precision": "bf16"},
        ),
        ({"optimizer": {"type": "SGD"}, "fp16": {"enabled": "auto"}}, {"optimizer": "sgd"}),
        (BATCH | {"train_batch_size": "auto"}, {"batch_size": 16, "grad_accum": 4}),
        ({"train_micro_batch_size_per_gpu": 3, "train_batch_size": 12}, {"grad_accum": 2}),
    ],
)
def test_a_file_gives_its_plan(acc, mlp, write, content, wanted):
    assert_has(acc.plan(mlp.path, config_file=write(content)), **wanted)


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        ("distributed_type: MULTI_NPU", ["distributed_type", "--pjrt-plugin"]),
        ("compute_environment: AMAZON_SAGEMAKER", ["SageMaker"]),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}, ["nvme_path"]),
        (FSDP + "parallelism_config: {tp_size: 3}", ["num_processes", "tp_size"]),
        (FSDP + "  fsdp_ofload_params: true", ["fsdp_ofload_params", "mean 'fsdp_offload_params'"]),
        ("num_proceses: 2\nfrobnicate: 1", ["mean 'num_processes'", "frobnicate"]),
        ("zero_stage: 2\ndistributed_type: DEEPSPEED", ["belongs under deepspeed_config"]),
        ({"zero_optimization": {"stage": 2, "overlap_com": True}}, ["mean 'overlap_comm'"]),
        ("mixed_precision: bf61", ["mixed_precision", "bf16"]),
        ("num_processes: 2.5", ["num_processes", "whole number"]),
        ("num_processes: 2\nnum_processes: 4", ["num_processes", "2", "4"]),
        (BATCH | {"train_batch_size": 24}, ["train_batch_size", "24", "2×4×2"]),  # noqa: RUF001
        ({"fp16": {"enabled": True}, "bf16": {"enabled": True}}, ["fp16", "bf16"]),
        ({"optimizer": {"type": "Lamb"}}, ["Lamb"]),
        ("distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: gone}", ["gone"]),
        ("fsdp_config: [", ["YAML", "line"]),
        ('{"zero_optimization": {', ["JSON"]),
        ("", ["key: value"]),
    ],
)
def test_a_refusal_names_its_cause(acc, mlp, write, content, causes):
    path = write(content)
    with fails(INPUT_ERROR, path.name, *causes):
        acc.plan(mlp.path, config_file=path)


def test_files_as_people_save_them_read_like_clean_ones(acc, mlp, write):
    untidy = FSDP.replace("4", "'4'").replace("true", "YES").replace("bf16", '"BF16"  # fast')
    clean = acc.plan(mlp.path, config_file=write(FSDP))
    assert acc.plan(mlp.path, config_file=write("\ufeff" + untidy.replace("\n", "\r\n"))) == clean

    zero = '"zero_optimization": {"stage": "3", "reduce_bucket_size": 5e8}'
    content = f'\ufeff{{\r\n{zero},\r\n"train_batch_size": 1e1}}'
    assert_has(acc.plan(mlp.path, config_file=write(content)), strategy="fsdp", batch_size=10)


def test_a_damaged_file_is_read_or_refused(acc, mlp, write):
    choose = random.Random(0)
    for original in [FSDP, json.dumps(BATCH | {"optimizer": {"params": {"betas": [0.9, 0.99]}}})]:
        for _ in range(15):
            letters = list(original)
            for _ in range(3):
                letters[choose.randrange(len(letters))] = choose.choice("{}[]:,*&-\"'\n\t\0 0é")
            command = ["--config-file", write("".join(letters)), mlp.path, "--emit=import"]
            process = acc.start(BIN / "acc-compile", *command, stdout=subprocess.DEVNULL)
            assert process.wait() in (0, INPUT_ERROR), "".join(letters)


def test_flags_win_over_files(acc, mlp, write):
    plan = acc.plan(mlp.path, config_file=write(FSDP), num_processes=3, mixed_precision="no")
    assert_has(plan, strategy="fsdp", devices=3, mixed_precision="no")
    plan = acc.plan(mlp.path, config_file=write(FSDP), use_deepspeed=True, zero_stage=1)
    assert_has(plan, strategy="zero1", devices=4)
    plan = acc.plan(mlp.path, config_file=write(BATCH), batch_size=20, strategy="fsdp")
    assert_has(plan, strategy="fsdp", batch_size=20, grad_accum=4)


def test_accumulation_steps_multiply_the_batch(acc, mlp):
    rows = acc.plan(mlp.path)["batch_size"]
    assert_has(acc.plan(mlp.path, gradient_accumulation_steps=3), batch_size=3 * rows, grad_accum=3)


def test_each_setting_is_shown_with_its_source(acc, mlp, write):
    inner = write(BATCH | {"zero_optimization": {"stage": 3, "overlap_comm": True}})
    section = f"deepspeed_config: {{deepspeed_config_file: {inner.name}}}"
    outer = write(f"distributed_type: DEEPSPEED\nnum_processes: 2\n{section}")
    words = [mlp.path, "--plan-only", "--config_file", outer.name, "--optimizer=sgd"]
    assert said(acc, "acc-compile", *words).count("zero_optimization.overlap_comm") == 1

    page = " ".join(said(acc, "acc-compile", *words, "--explain").split())
    assert f"--strategy fsdp {inner.name}: zero_optimization.stage" in page
    assert f"--devices 2 {outer.name}: num_processes" in page
    assert "--optimizer sgd command line" in page
    assert "2×4×2 = 16" in page  # noqa: RUF001
    assert page.count("zero_optimization.overlap_comm") == 1


def test_deepspeeds_optimizer_and_schedule_reach_the_run(acc, mlp, write):
    warmup = {"warmup_min_lr": 0.01, "warmup_max_lr": 0.1, "warmup_num_steps": 3}
    config = {
        "optimizer": {"type": "Adam", "params": {"betas": [0.5, 0.6], "weight_decay": 0.2}},
        "scheduler": {"type": "WarmupDecayLR", "params": warmup | {"total_num_steps": 5}},
        "gradient_clipping": 0.01,
    }
    program = acc.compile(mlp.path, config_file=write(config))
    run = acc.launch(program, mlp.data, steps=7)
    shares = [0, math.log(2) / math.log(3), 1, 1, 0.5, 0, 0]
    assert run.column("lr") == pytest.approx([0.01 + 0.09 * share for share in shares])

    flags = {"lr": 0.1, "betas": "0.5,0.6", "weight_decay": 0.2, "clip_grad_norm": 0.01}
    flags |= {"schedule": "linear", "warmup_steps": 3, "warmup_curve": "log", "decay_steps": 5}
    plain = acc.compile(mlp.path, optimizer="adamw")
    by_flags = acc.launch(plain, mlp.data, steps=7, warmup_from=0.1, decay_to=0.1, **flags)
    by_launcher = acc.launch(plain, mlp.data, steps=7, launcher=["--config_file", write(config)])
    assert run.column("loss") == pytest.approx(by_flags.column("loss"), rel=1e-5)
    assert run.column("loss") == by_launcher.column("loss")
    assert acc.launch(program, mlp.data, steps=1, lr=1).column("lr") == pytest.approx([0.1])


def test_an_executable_cannot_change_its_strategy(acc, mlp):
    program = acc.compile(mlp.path, strategy="fsdp", batch_size=8)
    acc.launch(program, mlp.data, launcher=["--use_fsdp", "--num_processes", 2])
    with fails(INPUT_ERROR, "zero1", "acc-compile"):
        acc.launch(program, mlp.data, launcher=["--use_deepspeed", "--zero_stage", 1])


def test_a_script_gets_accelerates_default_file(acc):
    """The interpreter here only shows what it was started with."""
    python = acc.folder / "python"
    variables = "steps=$ACCELERATE_GRADIENT_ACCUMULATION_STEPS processes=$ACC_PROCESSES"
    python.write_text(f'#!/bin/sh\necho "$@" {variables}\n')
    python.chmod(0o755)
    (acc.folder / "train.py").touch()
    (acc.folder / "accelerate").mkdir()
    (acc.folder / "accelerate/default_config.yaml").write_text(FSDP)
    folder = str(acc.folder)
    acc.environment |= {"HF_HOME": folder, "XDG_CONFIG_HOME": folder, "ACC_PYTHON": str(python)}
    del acc.environment["ACC_CONFIG_FILE"]
    output = said(acc, "acc-launch", "--gradient_accumulation_steps=5", "train.py", "--cpu")
    wanted = {"--devices=4", "--strategy=fsdp", "--mixed-precision=bf16", "steps=5", "--cpu"}
    assert wanted <= set(output.split())
    assert "processes=4" in output.split()
    assert "--grad-accum" not in output


def test_answers_become_the_default(acc, mlp):
    acc.environment["ACC_CONFIG_FILE"] = str(acc.folder / "new/default.yaml")
    said(acc, "acc-config", "--default")
    assert_has(acc.plan(mlp.path), strategy="ddp", mixed_precision="no")

    assert "mean 'zero1'" in said(acc, "acc-config", answers="cpu\n\n3\nzerp1\nzero1\nbf16\n")
    assert_has(acc.plan(mlp.path), strategy="zero1", devices=3, mixed_precision="bf16")
    assert_has(acc.plan(mlp.path, config_file="none"), strategy="ddp", mixed_precision="no")
    assert (acc.folder / "new/default.yaml.old").exists()

    with acc.start(BIN / "acc-config", stdin=subprocess.DEVNULL) as process:
        assert process.wait() == INPUT_ERROR
    assert acc.plan(mlp.path)["strategy"] == "zero1"


def test_env_describes_the_machine_without_secrets(acc, write):
    acc.environment["ACC_PYTHON"] = sys.executable
    config = write("num_processes: 7\naws_secret_access_key: hush")
    page = said(acc, "acc-config", "env", "--config_file", config)
    for part in (said(acc, "acc-config", "--version").split()[1], "torch 2.", "num_processes: 7"):
        assert part in page
    assert "hush" not in page


def test_the_ranks_can_talk(acc, write):
    config = write("distributed_type: MULTI_CPU\nnum_processes: 3")
    output = said(acc, "acc-config", "test", "--config_file", config)
    assert "fsdp on 3 x cpu" in output
    assert "passed" in output


def test_comments_and_rare_keys_are_accepted(acc, mlp, write):
    zero = {"stage": 3, "_comment": ["a", "b"], "allgather_size": 5e8, "enable_sanity_checks": True}
    config = {
        "_comment": "x",
        "//": "y",
        "zero_optimization": zero,
        "bf16": {"check_overflow": False},
    }
    assert_has(acc.plan(mlp.path, config_file=write(config)), strategy="fsdp")


PLAIN = """
import sys, torch
layer = torch.nn.Linear(4, 2, bias=False)
optimizer, before = torch.optim.SGD(layer.parameters(), lr=1), layer.weight.detach().clone()

def closure():
    loss = (100 * layer(torch.ones(8, 4)) + 1000).square().mean()
    loss.backward()
    return loss

optimizer.step(closure) if sys.argv[1:] else (closure(), optimizer.step())
print(f"{(layer.weight - before).norm():.4f}")
"""


@pytest.fixture
def plain(acc, write):
    (acc.folder / "plain.py").write_text(PLAIN)
    launch = [BIN / "acc-launch", "-n", 1, "--config_file"]
    return lambda config, *words: acc.run(*launch, write(config), "plain.py", *words)


@pytest.mark.parametrize("words", [(), ("closure",)])
def test_a_plain_script_is_clipped(plain, words):
    assert (
        plain({"gradient_clipping": 0.5, "zero_optimization": {"stage": 2}}, *words) == "0.5000\n"
    )


def test_a_file_may_not_contradict_a_scripts_optimizer(acc, plain):
    plain({"optimizer": {"type": "SGD", "params": {"lr": 1, "momentum": "auto"}}})
    assert "not needed" not in acc.said
    with fails(RUN_ERROR, "has lr 0.1, but the script's has 1"):
        plain({"optimizer": {"type": "SGD", "params": {"lr": 0.1}}})
    with fails(RUN_ERROR, "has type adamw, but the script's has sgd"):
        plain({"optimizer": {"type": "AdamW", "params": {"lr": "auto"}}})
    with fails(RUN_ERROR, "has a scheduler", "DummyScheduler"):
        plain({"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 10}}})
