"""What acc-launch becomes for a script: Python, with acc enabled. Script.cpp passes the flags."""

import builtins
import contextlib
import importlib.machinery
import io
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from acc.errors import AccError
from acc.script import start
from acc.script.session import SESSION
from acc.script.settings import Settings

_EXIT_BAD_INPUT = 2
_HIDDEN_FRAMES = (str(Path(__file__).parents[1]) + "/", "<frozen runpy>", contextlib.__file__)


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
    # For TPUs, Accelerate imports a script and calls that function, so it need not call it itself.
    function = vars(main).get(os.environ.get("ACC_MAIN_FUNCTION", ""))
    if callable(function) and b"__main__" not in source and not SESSION.engine.runner.calls:
        function()


def _enter_world_of_one() -> None:
    """As `torchrun --nproc-per-node 1` describes it. Nothing listens at that address."""
    os.environ |= dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK"], "0")
    os.environ |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "1")
    os.environ |= dict.fromkeys(os.environ.keys() & {"SLURM_NTASKS", "SLURM_NNODES"}, "1")
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")


def main() -> None:
    end = next(i for i, word in enumerate(sys.argv) if word in ("--file", "--module"))
    flags, is_module, command = sys.argv[1:end], sys.argv[end] == "--module", sys.argv[end + 1 :]
    if "--profile" in flags:
        flags.insert(0, f"--out={Path(command[0]).stem}-out")
    try:
        start(Settings(tuple(flags), is_from_launcher=True))
    except (AccError, ModuleNotFoundError) as error:
        advice = "" if isinstance(error, AccError) else "; set ACC_PYTHON to the script's Python"
        print(f"acc-launch: error: {error}{advice}", file=sys.stderr)
        sys.exit(_EXIT_BAD_INPUT)
    from acc.script import lifecycle

    _enter_world_of_one()
    sys.excepthook = _report
    try:
        _run(command, is_module)
    except SystemExit as request:
        if not request.code:
            lifecycle.finish()
        raise
    lifecycle.finish()


if __name__ == "__main__":
    main()
