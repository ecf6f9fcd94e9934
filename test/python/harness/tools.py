"""Runs acc's tools as a user would. They come from $ACC_BIN, or build/bin."""

import contextlib
import dataclasses
import itertools
import json
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("ACC_BIN", ROOT / "build" / "bin")).resolve()
EMULATOR = BIN.parent / "emulator" / "libcuda.so.1"
CPU_PLUGIN = Path(sysconfig.get_path("purelib"), "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")
STRATEGIES = ("single", "ddp", "zero1", "zero2", "fsdp")
RUN_ERROR, INPUT_ERROR = 1, 2
HANG_SECONDS = 300

needs_cuda = pytest.mark.skipif(
    not (BIN / "acc-runtime-cuda").exists(), reason="built with ACC_CUDA off"
)


class ToolError(Exception):
    def __init__(self, command, status, message):
        super().__init__(f"$ {shlex.join(command)}\n{message}exited with {status}")
        self.status, self.message = status, message


@contextlib.contextmanager
def fails(status, *causes):
    """The tool that runs inside must exit with `status`, and name each of the causes."""
    with pytest.raises(ToolError) as caught:
        yield caught
    assert caught.value.status == status, str(caught.value)
    for cause in causes:
        assert str(cause).lower() in caught.value.message.lower()


def words(flags):
    """{"batch_size": 8, "strict": True} is --batch-size 8 --strict. A list repeats its flag."""
    result = []
    for name, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            result.append("--" + name.replace("_", "-"))
            if value is not True:
                result.append(value)
    return result


@dataclasses.dataclass(frozen=True)
class Run:
    out: Path

    @property
    def steps(self):
        return [json.loads(line) for line in (self.out / "metrics.jsonl").read_text().splitlines()]

    def column(self, name):
        return [step[name] for step in self.steps]

    @property
    def outcome(self):
        """All that a run must repeat bit for bit."""
        lines = [{key: x for key, x in line.items() if key != "step_ms"} for line in self.steps]
        return lines, (self.out / "model.safetensors").read_bytes()

    @property
    def weights(self):
        return load_file(self.out / "model.safetensors")


def elements_of(path):
    """All of a safetensors file but its header."""
    content = path.read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


class Acc:
    def __init__(self, folder, target, wrapper):
        self.folder, self.target, self.wrapper = folder, target, wrapper
        self.environment = os.environ | {"ACC_CACHE_DIR": str(folder / "cache")}
        self.environment.pop("ACC_COMPILE", None)
        self.environment["ACC_CONFIG_FILE"] = "none"
        if target == "emulated":
            self.target = "cuda"
            self.environment["LD_PRELOAD"] = str(EMULATOR.resolve(strict=True))
        if target == "pjrt":
            self.environment.setdefault("ACC_PJRT_PLUGIN", str(CPU_PLUGIN))
        self.numbers = itertools.count()
        self.said = ""

    def close(self):
        """Each executable carries its libraries, and all tests' together would fill a disk."""
        for path in self.folder.iterdir():
            if path.is_file() and os.access(path, os.X_OK):
                path.unlink()

    def emulate(self, **settings):
        """`sm=100` sets ACC_EMULATED_SM."""
        self.environment |= {f"ACC_EMULATED_{name.upper()}": str(x) for name, x in settings.items()}

    def new_path(self, stem, suffix=""):
        return self.folder / f"{stem}-{next(self.numbers)}{suffix}"

    def start(self, *command, **options):
        command = [str(word) for word in command]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, text=True, **options
        )

    def run(self, *command):
        """Returns the standard output. The standard error stays in `said`."""
        with self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(timeout=HANG_SECONDS)
            finally:
                process.kill()
        self.said = errors
        if process.returncode:
            raise ToolError(process.args, process.returncode, errors)
        return output

    def run_compiler(self, *arguments, **flags):
        return self.run(BIN / "acc-compile", *arguments, *words({"target": self.target} | flags))

    def compile(self, model, **flags):
        program = self.new_path("train")
        self.run_compiler(model, "-o", program, **flags)
        return program

    def plan(self, model, **flags):
        path = self.new_path("plan", ".json")
        self.run_compiler(model, plan_only=True, explain_json=path, **flags)
        return json.loads(path.read_text())

    def save(self, data):
        path = self.new_path("data", ".npz")
        np.savez(path, **{name: np.asarray(column) for name, column in data.items()})
        return path

    def launch_command(self, program, data, out, launcher=(), **flags):
        """`data` is a dictionary of arrays, or what --data takes."""
        data = self.save(data) if isinstance(data, dict) else data
        sharing = ["--share-gpu"] if self.target == "cuda" else []
        own = words({"data": data, "out": out} | flags)
        return [*self.wrapper, BIN / "acc-launch", *sharing, *launcher, program, *own]

    def launch(self, program, data, **flags):
        out = flags.pop("out", None) or self.new_path("out")
        self.run(*self.launch_command(program, data, out, **flags))
        return Run(out)
