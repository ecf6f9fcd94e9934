"""python -m acc.capture MODEL FOLDER [NAME=SHAPE ...]

Writes FOLDER/model.onnx, its weights, and FOLDER/warnings.txt. If the model or a shape is at fault,
writes FOLDER/error.txt instead. acc-compile runs this.
"""

import importlib.util
import sys
from pathlib import Path


def convert(model: Path, folder: Path, shapes: list[str]) -> str | None:
    """Returns what went wrong, if anything."""
    if importlib.util.find_spec("torch") is None:
        return (
            f"reading it needs PyTorch, which {sys.executable} lacks; install torch, or set "
            "ACC_PYTHON to an interpreter that has it"
        )
    from acc.capture.carrier import write_model
    from acc.capture.files import read_model
    from acc.capture.graph import ModelError

    try:
        graph = read_model(model, shapes)
        write_model(graph, folder / "model.onnx")
    except ModelError as error:
        return str(error)
    (folder / "warnings.txt").write_text("\n".join(graph.warnings))
    return None


if __name__ == "__main__":
    model_path, folder_path = map(Path, sys.argv[1:3])
    if failure := convert(model_path, folder_path, sys.argv[3:]):
        (folder_path / "error.txt").write_text(failure)
        sys.exit(2)
