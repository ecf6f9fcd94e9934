"""What acc-launch becomes for a script: Python, with acc enabled. Script.cpp passes the flags."""

import argparse
import builtins
import contextlib
import importlib.machinery
import io
import runpy
import sys
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from acc.errors import AccError
from acc.script import start
from acc.script.settings import Settings

_EXIT_BAD_INPUT = 2
_HIDDEN_FRAMES = (str(Path(__file__).parents[1]) + "/", "<frozen runpy>", contextlib.__file__)


def _absolute_if_file(word: str) -> str:
    """The script may change its folder."""
    return str(Path(word).absolute()) if Path(word).exists() else word


def _parse(words: list[str]) -> tuple[dict[str, Any], bool, list[str]]:
    """The settings, whether the program is a module, and the program with its arguments."""
    parser = argparse.ArgumentParser("acc-launch")
    for name in ("strategy", "mesh", "mixed-precision", "target", "arch", "memory-limit"):
        parser.add_argument(f"--{name}")
    for name in ("recompute", "offload"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--hardware", type=_absolute_if_file)
    for name in ("devices", "grad-accum", "timeout"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("out", "dump-passes", "tools"):
        parser.add_argument(f"--{name}", type=lambda word: Path(word).absolute())
    for name in ("share-gpu", "strict", "explain", "check"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--sequence-parallel", action="store_true", default=None)
    parser.add_argument("--shard", action="append")
    end = next(i for i, word in enumerate(words) if word in ("--file", "--module"))
    given = vars(parser.parse_args(words[:end]))
    settings = {name: value for name, value in given.items() if value is not None}
    return settings, words[end] == "--module", words[end + 1 :]


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    if not traceback:
        return None
    entries = []
    while traceback:
        entries.append(traceback)
        traceback = traceback.tb_next
    if entries[0].tb_frame.f_code.co_filename == "<string>":
        del entries[0]
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(_HIDDEN_FRAMES):
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """As Python would have, unless PYTHONDEVMODE asks for acc's frames too."""
    if not sys.flags.dev_mode:
        traceback = _without_own_frames(traceback)
    sys.__excepthook__(kind, error.with_traceback(traceback), traceback)


def _run(command: list[str], is_module: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv = command
    name = command[0]
    if is_module:
        sys.path.insert(0, str(Path.cwd()))
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]
        return
    if name == "-":
        file, source = "<stdin>", sys.stdin.buffer.read()
        sys.path.insert(0, "")
    else:
        file = str(Path(name).absolute())
        sys.path.insert(0, str(Path(name).resolve().parent))
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", file)
        with io.open_code(file) as stream:
            source = stream.read()
    vars(main).update(__file__=file, __cached__=None)
    exec(compile(source, file, "exec", dont_inherit=True), vars(main))


def main() -> None:
    settings, is_module, command = _parse(sys.argv[1:])
    try:
        start(Settings(**settings, is_from_launcher=True))
    except (AccError, ModuleNotFoundError) as error:
        advice = "" if isinstance(error, AccError) else "; set ACC_PYTHON to the script's Python"
        print(f"acc-launch: error: {error}{advice}", file=sys.stderr)
        sys.exit(_EXIT_BAD_INPUT)
    from acc.script import session

    sys.excepthook = _report
    try:
        _run(command, is_module)
    except SystemExit as request:
        if not request.code:
            session.finish()
        raise
    session.finish()


if __name__ == "__main__":
    main()
