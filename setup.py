"""Builds the tools with CMake and puts them in the wheel. The rest is in pyproject.toml.

It uses the same build folder as scripts/test, so a wheel from a built checkout takes seconds.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

BUILD = Path(os.environ.get("ACC_BUILD_DIR", "build")).absolute()


def cmake(*arguments: str | Path) -> None:
    # pip's isolated environment would hide pip, with which CMake fetches ONNX's schema.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if not shutil.which("cmake") or subprocess.call(["cmake", *arguments], env=environment):
        raise SystemExit("acc could not be built. docs/installing.md lists the packages it needs.")


class BuildWithTools(build_py):
    def run(self) -> None:
        if self.editable_mode:  # The package then finds the tools in the checkout.
            return
        package = Path(self.build_lib, "acc").absolute()
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        first = [] if (BUILD / "CMakeCache.txt").exists() else ["-G", "Ninja", "-DACC_TESTS=OFF"]
        cmake("-S", ".", "-B", BUILD, *first, *shlex.split(os.environ.get("ACC_CMAKE_ARGS", "")))
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        cmake("--build", BUILD, "--parallel", jobs, "--target", "acc-tools")
        cmake("--install", BUILD, "--prefix", package, "--component", "tools", "--strip")
        cmake("--install", BUILD, "--prefix", package, "--component", "libraries")


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithTools, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": str(BUILD / "wheel")}},
)
