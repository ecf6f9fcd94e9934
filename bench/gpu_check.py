"""Check and time acc on a GPU. The stages come in the order of what they teach, and all by default.

Each ends within 9 minutes and all within 25. The folder of results gets verdicts.txt, log.txt,
timings.jsonl, and profiles.zip with a profile and a trace of each workload.
"""

import argparse
import importlib.util
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

from stages import Stage, run_stages

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = "torch torchvision transformers accelerate onnx onnxscript pytest xdist"
BEST_PEERS = {"bert": "graphs", "gpt2": "tuned", "resnet50": "graphs", "llama-1b": "tuned"}
TESTS = (
    "gpu_attention gpu_products gpu_check precision images scripts script_devices script_overlap "
    "meshes pipelines memory randomness evaluation parity layers losses"
)
"""The files whose programs ask the most of a GPU, the most telling first."""
# NCCL probes the driver with calls that are meant to fail, so only faults in kernels count.
SANITIZER = "compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 99"
MOST_WORKERS = 16
"""A worker's ranks take about 1.5 GiB of the GPU each."""


def find_plugin(is_rehearsal: bool) -> Path:
    """JAX's for CUDA, or the tests' for the CPU. If there is none, its stage says so."""
    pattern = "xla_plugins/*/*.so" if is_rehearsal else "jax_plugins/xla_cuda*/xla_cuda_plugin.so"
    return next((x for folder in sys.path for x in Path(folder).glob(pattern)), Path("none"))


def stages_for(profiles: Path, is_rehearsal: bool) -> list[Stage]:
    def bench(script: str, *words: object) -> list[str]:
        return [sys.executable, f"bench/{script}.py", *map(str, words)]

    def pytest(files: str, *words: str) -> list[str]:
        workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
        # Scripts would take all of the GPU's memory, and PyTorch all cores.
        shares = ["env", "ACC_GPU_ARENA=1GiB", "OMP_NUM_THREADS=1"]
        flags = ["--target=cuda", f"-n{workers}", "--maxschedchunk=1", "-q", "--tb=short", *words]
        paths = [f"test/python/test_{name}.py" for name in files.split()]
        return [*shares, sys.executable, "-m", "pytest", *flags, *paths]

    need = ["--need", 0 if is_rehearsal else 1]
    config = str(Path(os.environ["ACC_BIN"], "acc-config"))
    sanitizer = f"--launch-under={'env' if is_rehearsal else SANITIZER}"
    speed = [
        bench("versus", name, "--peers", peer, "--profiles", profiles, *need)
        for name, peer in BEST_PEERS.items()
    ]
    plugin = find_plugin(is_rehearsal)
    # The plugin takes a whole GPU for each rank, and by default most of its memory.
    through_plugin = ["env", f"ACC_PJRT_PLUGIN={plugin}", 'ACC_PJRT_OPTIONS={"preallocate": false}']
    pjrt = [
        through_plugin + pytest("parity", "--target=pjrt", "-k", "test_model and single"),
        bench("versus", "gpt2", "--pjrt-plugin", plugin, "--peers"),
    ]
    return [
        Stage("machine", 75, [[config, "env"], [config, "test"]]),
        Stage("parity", 150, [pytest("parity", "-m", "gpu_parity")]),
        Stage("speed", 420, speed),
        Stage("script", 90, [bench("overlap", "--need", 0 if is_rehearsal else 0.91)]),
        Stage("pjrt", 180, pjrt),
        Stage("distilgpt2", 120, [bench("finetune", "cuda")]),
        Stage("rest", 210, [pytest(TESTS, "-m", "not gpu_parity")]),
        Stage("sanitizer", 90, [pytest("parity", "-k", "test_model and bf16", sanitizer)]),
        Stage("fp8", 180, [bench("fp8", "cuda", *need)]),
        Stage("offload", 150, [bench("offload")]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    parser.add_argument("--out", type=Path, default=ROOT / "build-gpu" / "results", metavar="DIR")
    parser.add_argument(
        "--rehearse", action="store_true", help="on the emulator, with small models and no limits"
    )
    args = parser.parse_args()
    if missing := [name for name in PACKAGES.split() if not importlib.util.find_spec(name)]:
        print(f"warning: {sys.executable} lacks {', '.join(missing)}, so some stages will fail")
    if args.rehearse:
        emulator = Path(os.environ["ACC_BIN"], "../emulator/libcuda.so.1").resolve(strict=True)
        os.environ |= {"ACC_REHEARSAL": "1", "LD_PRELOAD": str(emulator)}

    out = args.out.absolute()
    os.chdir(ROOT)
    with tempfile.TemporaryDirectory() as profiles:
        stages = {x.name: x for x in stages_for(Path(profiles), args.rehearse)}
        if unknown := [name for name in args.stages if name not in stages]:
            parser.error(f"unknown stage '{unknown[0]}'; choose among {', '.join(stages)}")
        out.mkdir(parents=True, exist_ok=True)
        chosen = [stages[name] for name in args.stages or stages]
        limits = (math.inf, math.inf) if args.rehearse else (25 * 60 - 15, 9 * 60 - 5)
        try:
            passed = run_stages(chosen, out, *limits)
        finally:
            if any(Path(profiles).iterdir()):
                shutil.make_archive(str(out / "profiles"), "zip", profiles)
    print(f"{'All passed' if passed else 'Not all passed'}; the results are in {out}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
