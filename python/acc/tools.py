"""Where acc's native tools are, and the commands that pip installs for them."""

import os
import shutil
import signal
import sys
from pathlib import Path

from acc.errors import AccError


def find_tools() -> Path:
    """Their folder: in a wheel, under the same prefix, on the PATH, or in the checkout."""
    package = Path(__file__).parent
    on_path = shutil.which("acc-launch")
    folders = [package / "bin", package / "../../../../bin"]
    folders += [Path(on_path).resolve().parent] if on_path else []
    for folder in [*folders, package / "../../build/bin"]:
        if any(folder.glob("acc-runtime-*")):  # pip's own commands have none beside them.
            return folder.resolve()
    raise AccError("acc-launch is not on the PATH; add acc's build/bin to it")


def main() -> None:
    """Becomes the tool of the command's own name."""
    name = Path(sys.argv[0]).name
    try:
        tool = find_tools() / name
    except AccError as error:
        sys.exit(f"{name}: error: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the tool.
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])
