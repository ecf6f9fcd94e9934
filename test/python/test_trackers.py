"""--report-to, read back by each tracker's own code. No client goes online."""

import json
import struct
import subprocess
import sys
import zipfile

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",  # It would ask the clouds whether it runs in one.
}


@pytest.fixture(autouse=True)
def offline(acc):
    acc.environment |= OFFLINE | {"HOME": str(acc.folder), "ACC_PYTHON": sys.executable}


def scalars(run, name):
    events = EventAccumulator(str(run.out / "tensorboard")).Reload()
    return {event.step: event.value for event in events.Scalars(name)}


def logged(run, name):
    return pytest.approx({line["step"]: line[name] for line in run.steps if name in line})


def test_tensorboard_reads_the_last_run(acc, mlp, mlp_program):
    first = acc.launch(mlp_program, mlp.data, steps=9, report_to="tensorboard")
    flags = {"eval_data": acc.save(mlp.data), "eval_every": 2, "lr": 0.5, "overwrite": True}
    run = acc.launch(
        mlp_program, mlp.data, steps=4, report_to="tensorboard", out=first.out, **flags
    )
    for name in ("loss", "grad_norm", "lr", "eval_loss"):
        assert scalars(run, name) == logged(run, name)


def records_in(log):
    """Of a LevelDB log: blocks of 32 KiB, which hold whole records or their fragments."""
    block, position, record = 1 << 15, 7, b""
    while position < len(log):
        if block - position % block < 7:
            position += block - position % block
            continue
        _, size, kind = struct.unpack_from("<IHB", log, position)
        record += log[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):
            yield record
            record = b""


def wandb_losses(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    histories = (Record.FromString(record).history for record in records_in(path.read_bytes()))
    return {
        history.step.num: json.loads(item.value_json)
        for history in histories
        for item in history.item
        if "loss" in (item.key, *item.nested_key)
    }


def comet_losses(folder):
    (path,) = folder.glob("comet/*.zip")
    messages = map(json.loads, zipfile.ZipFile(path).read("messages.json").splitlines())
    metrics = [message["payload"].get("metric") for message in messages]
    return {x["step"]: x["metricValue"] for x in metrics if x and x["metricName"] == "loss"}


def test_wandb_and_comet_get_every_step(acc, mlp, mlp_program):
    run = acc.launch(mlp_program, mlp.data, steps=3, report_to="wandb,comet")
    assert wandb_losses(run.out) == logged(run, "loss")
    assert comet_losses(run.out) == logged(run, "loss")


@pytest.mark.parametrize("python", ["/bin/false", "absent"])
def test_training_outlives_its_trackers(acc, mlp, mlp_program, python):
    out = acc.folder / "out"
    out.mkdir()
    (out / "tensorboard").write_text("in the way")
    acc.environment["ACC_PYTHON"] = python
    command = acc.launch_command(mlp_program, mlp.data, out, steps=5, report_to="tensorboard,wandb")
    with acc.start(*command, stderr=subprocess.PIPE) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0
    assert errors.count("tensorboard has stopped") == errors.count("wandb has stopped") == 1
    assert len((out / "metrics.jsonl").read_text().splitlines()) == 5
    assert (out / "model.safetensors").exists()
    for part in ("loss", "samples/s", "left"):
        assert part in errors
