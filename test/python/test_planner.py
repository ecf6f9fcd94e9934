"""--strategy auto, on described machines."""

import json

import pytest

from harness.parity import assert_matches_pytorch
from harness.tools import INPUT_ERROR, fails

EIGHT_GPUS = {"strategy": "auto", "devices": 8, "target": "cuda", "batch_size": 4096}


def described(acc, **figures):
    path = acc.new_path("machine", ".json")
    path.write_text(json.dumps({"like": "h100"} | figures))
    return path


def test_the_chosen_plan_gives_the_one_device_run(acc, exported):
    assert_matches_pytorch(acc, exported("bert"), strategy="auto", devices=4)


def test_the_fastest_that_fits_wins_and_its_flags_repeat_it(acc, exported):
    path = exported("llama").path
    plan = acc.plan(path, **EIGHT_GPUS)
    winner, *others = plan["candidates"]
    assert others
    assert winner["predicted"] == plan["predicted"]
    for other in others:
        assert other["why_behind"]
        assert 1.03 * other["predicted"]["step_seconds"] >= plan["predicted"]["step_seconds"]

    again = acc.new_path("plan", ".json")
    flags = {"target": "cuda", "batch_size": 4096, "plan_only": True, "explain_json": again}
    acc.run_compiler(path, *winner["flags"].split(), **flags)
    assert json.loads(again.read_text()) | {"candidates": plan["candidates"]} == plan


def test_a_limit_changes_the_plan(acc, exported):
    path = exported("llama").path
    free = acc.plan(path, **EIGHT_GPUS)
    limit = (free["peak_bytes"] + free["memory"]["communicators"]) // 2
    tight = acc.plan(path, **EIGHT_GPUS, memory_limit=limit)
    assert tight["peak_bytes"] <= limit
    assert tight["predicted"]["step_seconds"] > free["predicted"]["step_seconds"]
    with fails(INPUT_ERROR, "no plan fits in 1.00 KiB", "over the limit"):
        acc.plan(path, **EIGHT_GPUS, memory_limit=1024)


def test_it_offloads_where_nothing_else_fits(acc, exported):
    path, flags = exported("llama").path, EIGHT_GPUS | {"devices": 1, "batch_size": 1}
    plain = acc.plan(path, **flags)
    offloaded = acc.plan(path, **flags, offload="params", recompute="blocks")
    limit = offloaded["peak_bytes"]
    assert plain["offload"] == "none"
    assert acc.plan(path, **flags, memory_limit=limit)["offload"] != "none"
    with fails(INPUT_ERROR, "no plan fits"):
        acc.plan(path, **flags, memory_limit=limit, offload="none")


def test_a_slow_link_makes_it_send_less(acc, exported):
    path = exported("llama").path
    flags = EIGHT_GPUS | {"devices": 2, "batch_size": 2}
    plan = acc.plan(path, **flags, hardware=described(acc, link_bandwidth=1e6))
    assert (
        plan["traffic_bytes"] < acc.plan(path, **flags | {"strategy": "ddp"})["traffic_bytes"] / 4
    )


def test_predictions_are_called_so(acc, mlp):
    page = acc.run_compiler(mlp.path, strategy="auto", explain=True, plan_only=True)
    assert "as predicted and not measured" in page
    assert "chosen" in page


@pytest.mark.parametrize(
    ("figures", "cause"),
    [({"flop": 1}, "'flop' is none of"), ({"flops": -1}, "positive"), ({"like": "z80"}, "h100")],
)
def test_a_bad_description_is_refused(acc, mlp, figures, cause):
    with fails(INPUT_ERROR, "--hardware", cause):
        acc.plan(mlp.path, strategy="auto", hardware=described(acc, **figures))
