"""python -m acc.capture MODEL FOLDER [NAME=SHAPE ...]

Writes FOLDER/graph.json, its weights, warnings.txt and blind-spots.txt. If the model or a shape is
at fault, writes error.txt instead. acc-compile runs this.
"""

import ctypes
import importlib.util
import signal
import sys
from pathlib import Path

from acc.errors import AccError
from acc.versions import reaching_into

_PR_SET_PDEATHSIG = 1


def convert(model: Path, folder: Path, shapes: list[str]) -> str | None:
    """Returns what went wrong, if anything."""
    if importlib.util.find_spec("torch") is None:
        return (
            f"reading it needs PyTorch, which {sys.executable} lacks; install torch, or set "
            "ACC_PYTHON to an interpreter that has it"
        )
    from acc.capture.encoding import write_model
    from acc.capture.files import read_model
    from acc.capture.graph import ModelError

    try:
        with reaching_into("torch"):
            graph = read_model(model, shapes)
        write_model(graph, folder / "graph.json")
    except (AccError, ModelError) as error:
        return str(error)
    (folder / "warnings.txt").write_text("\n".join(graph.warnings))
    (folder / "blind-spots.txt").write_text(graph.blind_spots)
    return None


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    model_path, folder_path = map(Path, sys.argv[1:3])
    if failure := convert(model_path, folder_path, sys.argv[3:]):
        (folder_path / "error.txt").write_text(failure)
        sys.exit(2)
