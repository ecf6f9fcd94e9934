"""The stages of scripts/gpu-check go on after a failure, keep their limits, and leave nothing."""

import contextlib
import json

import psutil

from stages import Stage, run_stages


def shell(line):
    return ["sh", "-c", line]


def test_a_failure_and_a_hang_end_only_their_own_commands(tmp_path, monkeypatch):
    monkeypatch.setattr("stages._SECONDS_TO_SUM_UP", 0)
    hang = shell(f"trap '' INT; sleep 600 & echo $! > {tmp_path}/pid; echo so far; wait")
    stages = [
        Stage("first", 1, [shell("echo the cause; exit 3"), hang]),
        Stage("second", 1, [shell("""echo '{"step_ms": 7}'""")]),
    ]
    assert not run_stages(stages, tmp_path, in_all=600, for_one=3)

    verdicts = (tmp_path / "verdicts.txt").read_text()
    found = [line.split(":")[0].strip() for line in verdicts.splitlines() if ": sh" in line]
    assert found == ["FAILED", "OUT OF TIME", "passed"]
    assert "      the cause\n" in verdicts
    assert "\nso far\n" in (tmp_path / "log.txt").read_text()
    assert json.loads((tmp_path / "timings.jsonl").read_text()) == {"stage": "second", "step_ms": 7}
    with contextlib.suppress(psutil.NoSuchProcess):
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
        assert not psutil.wait_procs([sleeper], 5)[1] or sleeper.status() == psutil.STATUS_ZOMBIE
