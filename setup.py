"""Builds the tools with CMake and puts them in the wheel. The rest is in pyproject.toml.

It uses the same build folder as scripts/test, so a wheel from a built checkout takes seconds.
"""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

BUILD = Path(os.environ.get("ACC_BUILD_DIR", "build")).absolute()


class BuildWithTools(build_py):
    def run(self) -> None:
        if self.editable_mode:  # The package then finds the tools in the checkout.
            return
        package = Path(self.build_lib, "acc").absolute()
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        # pip's isolated environment is not for the toolchain's Python.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if subprocess.call(["scripts/install", package, "tools"], env=environment):
            raise SystemExit("acc could not be built; the lines above say why")


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", "manylinux_2_28_x86_64"


setup(
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithTools, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": str(BUILD / "wheel")}},
)
