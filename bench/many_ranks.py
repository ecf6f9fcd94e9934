#!/usr/bin/env python3
"""Measure the processor time that a script and its controller spend on a step, by count of ranks.

The machines are launchers on this one's loopback. A line fitted to the controller's times then
predicts larger jobs.
"""

import argparse
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import toolchain

JOBS = [(1, 2), (1, 8), (1, 32), (1, 64), (2, 16), (4, 16), (8, 16), (4, 32), (8, 64)]
"""Machines, and ranks on all of them."""
WARM_UP, STEPS = 5, 60


def controller_seconds() -> float:
    family = psutil.Process().children(recursive=True)
    threads = (x for process in family for x in Path(f"/proc/{process.pid}/task").iterdir())
    (thread,) = (x for x in threads if (x / "comm").read_text() == "acc-controller\n")
    return int((thread / "schedstat").read_text().split()[0]) / 1e9


def train(ranks: int) -> None:
    from acc.script.client import channel

    channel._BRIEF_SECONDS = 0  # Its waiting is not to count as work.
    model = torch.nn.Sequential(torch.nn.Embedding(64, 8), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    tokens = torch.randint(64, (ranks, 16))
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            controller, script = controller_seconds(), time.thread_time()
        loss = model(tokens).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    spent = time.thread_time() - script, controller_seconds() - controller
    print(json.dumps([1e3 * x / STEPS for x in spent]))


def measure(machines: int, ranks: int) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--main_process_ip", "127.0.0.1", "--main_process_port", free.getsockname()[1]]
    launch = [toolchain.LAUNCH, "-n", ranks, "--target", "cpu", "--num_machines", machines, *place]
    commands = [[*launch, "--machine_rank", x, __file__, "--train", ranks] for x in range(machines)]
    others = [subprocess.Popen([*map(str, x)], stderr=subprocess.DEVNULL) for x in commands[1:]]
    try:
        script, controller = json.loads(toolchain.run(*commands[0]))
    finally:
        for other in others:
            other.kill()
            other.wait()
    return script, controller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=int, help=argparse.SUPPRESS)
    if ranks := parser.parse_args().train:
        return train(ranks)
    os.environ["ACC_JOB_TOKEN"] = os.urandom(16).hex()

    def terms(machines: int, ranks: int) -> list[int]:
        """The controller's messages go to its own machine's ranks, and to each other machine."""
        return [1, ranks // machines + machines - 1, ranks]

    times = []
    for machines, ranks in JOBS:
        script, controller = measure(machines, ranks)
        times.append(controller)
        toolchain.report(
            machines=machines,
            ranks=ranks,
            script_ms=round(script, 2),
            controller_ms=round(controller, 3),
        )
    line = np.linalg.lstsq([terms(*x) for x in JOBS], times)[0].clip(0)
    toolchain.report(
        **dict(
            zip(["fixed_us", "message_us", "rank_us"], (1e3 * line).round(1).tolist(), strict=True)
        ),
        predicted_controller_ms_for_4096_ranks=round(float(line @ terms(512, 4096)), 1),
    )


if __name__ == "__main__":
    main()
