"""Both installs train the example, from another folder and without the checkout."""

import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

from harness.graphs import weighted_mean
from harness.tools import BIN, ROOT, Run, elements_of, needs_cuda

SCRIPT = """
import acc, torch
model = torch.nn.Linear(3, 2)
model(torch.ones(4, 3)).sum().backward()
print(model.bias.grad.tolist(), acc.__file__)
"""


def without_checkout(acc):
    """What goes before a command, to hide the toolchain and all of the checkout but its Python."""
    start = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*start, "true"]).returncode:
        return []  # The test still sees which package is imported.
    toolchain = acc.run(ROOT / "scripts/install-packages").strip()
    hide = 'for x in "$1" "$2" "$3"; do mount -t tmpfs none "$x"; done; shift 3; exec "$@"'
    return [*start, "sh", "-c", hide, "sh", BIN.parent, ROOT / "python", toolchain]


def by_cmake(acc, prefix):
    acc.environment["ACC_BUILD_DIR"] = str(BIN.parent)
    acc.run(ROOT / "scripts/install", prefix)


def by_pip(acc, prefix):
    acc.environment["ACC_BUILD_DIR"] = str(BIN.parent)
    pip = sys.executable, "-m", "pip", "--quiet"
    acc.run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", ROOT)
    (wheel,) = acc.folder.glob("dist/acc-*-manylinux_2_28_x86_64.whl")
    acc.run(*pip, "install", "--no-deps", "--ignore-installed", "--prefix", prefix, wheel)
    (acc.environment["PYTHONPATH"],) = map(str, prefix.glob("lib/*/site-packages"))


@pytest.mark.parametrize("install", [by_cmake, by_pip])
def test_it_trains_a_file_and_a_script(acc, install):
    if not (BIN.parent / "CMakeCache.txt").exists():
        pytest.skip("the tools are not those of a build folder")
    prefix = acc.folder / "a prefix"
    acc.environment.pop("PYTHONPATH", None)
    install(acc, prefix)
    shutil.copy(ROOT / "examples/tiny_lm/model.mlir", acc.folder)
    (acc.folder / "train.py").write_text(SCRIPT)
    acc.environment["ACC_PYTHON"] = sys.executable
    hidden = without_checkout(acc)

    def run(tool, words):
        return acc.run(*hidden, prefix / "bin" / tool, *words.split())

    assert run("acc-opt", "--version")
    assert run("acc-config", "--version").split()[-1] == run("acc-launch", "--version").split()[-1]
    run("acc-compile", "model.mlir --loss causal-lm --strategy fsdp --target cpu")
    run("acc-launch", "-n 3 ./model --data synthetic --steps 4 --checkpoint-every 2 --out run")
    run("acc-merge", "run -o merged")
    assert elements_of(acc.folder / "merged") == elements_of(acc.folder / "run/model.safetensors")
    assert run("acc-launch", "--target cpu train.py").startswith(f"[4.0, 4.0] {prefix}")


def test_an_executable_needs_only_the_oldest_glibc(acc):
    if not (BIN.parent / "CMakeCache.txt").exists() or not without_checkout(acc):
        pytest.skip("needs the toolchain, and a mount namespace")
    root = acc.folder / "root"
    sysroot = (
        f"{acc.run(ROOT / 'scripts/install-packages').strip()}/build/x86_64-conda-linux-gnu/sysroot"
    )
    for folder in ("lib64", "proc", "dev"):
        (root / folder).mkdir(parents=True)
    libraries = "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"
    for name in ("ld-linux-x86-64.so.2", *libraries):
        shutil.copy(f"{sysroot}/lib64/{name}", root / "lib64")
    program = acc.compile(weighted_mean([1, 2], acc.folder), batch_size=2, devices=1)
    shutil.copy(program, root / "model")
    parquet.write_table(pa.table({"x": [[1.0, 2.0], [3.0, 4.0]]}), root / "rows.parquet")
    acc.environment["ACC_CACHE_DIR"] = "/cache"
    enter = 'for x in proc dev; do mount --rbind /$x root/$x; done; exec unshare --root root "$@"'
    words = "/model", "--data", "/rows.parquet", "--out", "/run"
    acc.run("unshare", "--map-root-user", "--mount", "sh", "-c", enter, "sh", *words)
    assert Run(root / "run").column("loss") == [8]


@needs_cuda
@pytest.mark.parametrize("name", ["acc-runtime-cuda", "acc-runtime-cuda12"])
def test_a_cuda_runtime_leaves_only_nvidias_functions_unbound(acc, name):
    """Its linker cannot tell those from ours."""
    unbound = re.findall(r"undefined symbol: (\w+)", acc.run("ldd", "-r", BIN / name))
    assert "cudaMalloc" in unbound
    assert [x for x in unbound if not re.match("cuda|cublasLt|cudnn|nccl|nvrtc", x)] == []
