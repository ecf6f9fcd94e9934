"""Telling the user what happened, and at which line."""

import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

from acc.errors import CaptureError
from acc.script.session import SESSION

OWN_FOLDER = str(Path(__file__).parents[1]) + "/"
_PLUMBING = (OWN_FOLDER, str(Path(torch.__file__).parent) + "/", "<frozen", "<string>")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_PLUMBING):
            yield frame
        frame = frame.f_back


def where() -> str:
    """The script's innermost line, and the library's line that it has led to, if any."""
    inner = ""
    for frame in _callers():
        file = frame.f_code.co_filename
        place = f"{file}:{frame.f_lineno}"
        if "-packages/" not in file and not file.startswith(_STANDARD_LIBRARY):
            return f"{place} (in {inner})" if inner else place
        inner = inner or place
    return inner or "the script"


def refusal(what: str, way_forward: str) -> CaptureError:
    return CaptureError(f"{where()}: {what}; {way_forward}")


def tell(message: str, kind: str = "note", topic: str | None = None) -> None:
    """Prints once for each topic."""
    if (topic or message) not in SESSION.topics_told:
        SESSION.topics_told.add(topic or message)
        print(f"acc: {kind}: {message}", file=sys.stderr, flush=True)
