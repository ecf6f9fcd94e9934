#!/usr/bin/env python3
"""Time a CPU workload on two ranks in acc, and in PyTorch's DDP or FSDP2 over Gloo.

Both divide the same global batch between the ranks, and the machine's cores likewise. The last
lines are PyTorch's step time over acc's.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import spawn

import peers
import toolchain
import versus
from workloads import WORKLOADS

RANKS = 2
PEERS = {"ddp": "DDP", "fsdp": "FSDP2"}


def distribute(model: Any, strategy: str) -> Any:
    """As PyTorch's documentation advises: no copy of the gradients, and a unit for each block."""
    if strategy == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh("cpu", (RANKS,))
    for blocks in [layer for layer in model.modules() if isinstance(layer, torch.nn.ModuleList)]:
        for block in blocks:
            fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def run_peer_rank(rank: int, name: str, strategy: str, folder: Path) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Gloo's greeting is no result.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // RANKS))
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    model, batch = WORKLOADS[name].build()
    rows = {name: column.chunk(RANKS)[rank] for name, column in batch.items()}
    model = distribute(model, strategy)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> None:
        model(**rows)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    figures = peers.measure(WORKLOADS[name], step)
    if rank == 0:
        (folder / "peer.json").write_text(json.dumps(figures))
    dist.destroy_process_group()


def compare(name: str, strategy: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        versus.compile_step(WORKLOADS[name], folder, strategy, RANKS)
        ours = versus.time_step(WORKLOADS[name], folder, WORKLOADS[name].build())
        toolchain.report(workload=name, mode=f"acc {strategy}", step_ms=ours)
        spawn(run_peer_rank, (name, strategy, folder), RANKS)
        step_ms = float(json.loads((folder / "peer.json").read_text())["step_ms"])
    toolchain.report(workload=name, mode=PEERS[strategy], step_ms=step_ms)
    return step_ms / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workload", choices=["cpu-distilgpt2", "cpu-bert"], default="cpu-distilgpt2"
    )
    parser.add_argument("--strategies", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--need", type=float, default=0, help="fail below this ratio")
    args = parser.parse_args()

    ratios = {strategy: compare(args.workload, strategy) for strategy in args.strategies}
    for strategy, ratio in ratios.items():
        print(f"{strategy}: {ratio:.2f}x the speed of {PEERS[strategy]}")
    sys.exit(min(ratios.values()) < args.need)


if __name__ == "__main__":
    main()
