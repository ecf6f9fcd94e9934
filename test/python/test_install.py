"""Both installs train the example, from another folder and without the checkout."""

import shutil
import subprocess
import sys

import pytest

from harness.tools import BIN, ROOT, elements_of

SCRIPT = """
import acc, torch
model = torch.nn.Linear(3, 2)
model(torch.ones(4, 3)).sum().backward()
print(model.bias.grad.tolist(), acc.__file__)
"""


def without_checkout(acc):
    """What goes before a command, to hide all of the checkout but its Python environment."""
    start = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*start, "true"]).returncode:
        return []  # The test still sees which package is imported.
    hide = 'for x in "$1" "$2"; do mount -t tmpfs none "$x"; done; shift 2; exec "$@"'
    return [*start, "sh", "-c", hide, "sh", BIN.parent, ROOT / "python"]


def by_cmake(acc, prefix):
    acc.run("cmake", "--install", BIN.parent, "--prefix", prefix)


def by_pip(acc, prefix):
    acc.environment["ACC_BUILD_DIR"] = str(BIN.parent)
    pip = sys.executable, "-m", "pip", "--quiet"
    acc.run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", ROOT)
    (wheel,) = acc.folder.glob("dist/acc-*.whl")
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
